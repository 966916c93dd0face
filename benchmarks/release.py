"""What an update costs today and in the first release, in one run.

BUDWOOD_RELEASE names a checkout of that release: git worktree add DIR 953e6ff
"""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from measure import cost, run, settings
from photographs import split
from sets import Set, as_parquet, load

CLASSES = (3_000, 10_000)
COMMAND = "from budwood.cli import main; main()"
TEACHER = """
import time
from budwood import Model
model = Model(sys.argv[1])
for lesson in sys.stdin:
    start = time.process_time()
    model.learn(lesson.strip(), adapter="head")
    print(time.process_time() - start, flush=True)
"""


def versions(code):
    """Python's arguments for running this code on each one's source."""
    roots = {"today": Path(__file__).parents[1], "release": Path(os.environ["BUDWOOD_RELEASE"])}
    return {
        name: ["-c", f"import sys; sys.path.insert(0, {str(root / 'src')!r})\n{code}"]
        for name, root in roots.items()
    }


def one_class(folder):
    """CPU seconds to add ten photographs of a new class to the cartons, in a running program."""
    (cartons, _), (groceries, _) = split("cartons", False), split("grocery", False)
    others = [name for name in groceries.classes if name not in cartons.classes]
    lessons = [cartons, *(groceries.of_classes([name]) for name in others[: 1 + settings.rounds])]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        teachers = {
            name: stack.enter_context(
                subprocess.Popen([sys.executable, *python, folder / name], **pipes)
            )
            for name, python in versions(TEACHER).items()
        }
        times = {name: [] for name in teachers}
        for lesson in lessons:
            path = as_parquet(lesson, folder / "lesson.parquet")
            for name, teacher in teachers.items():
                print(path, file=teacher.stdin, flush=True)
                times[name].append(float(teacher.stdout.readline()))
    print(times, file=sys.stderr)
    return {name: round(median(taken[2:]), 2) for name, taken in times.items()}


def many_classes(folder):
    """Whole commands that bring a model to this many classes of two images, and add one image."""
    images, results, held = load("cifar100", "train").images, {}, 0
    options = "--image-size", 28, "--adapter", "head", "--task", "all"
    for count in CLASSES:
        rows = range(2 * held, 2 * count)
        lessons = {
            f"to {count}": Set([images[row] for row in rows], [str(row // 2) for row in rows]),
            f"one more at {count}": Set([images[-count]], ["0"]),
        }
        for step, lesson in lessons.items():
            path = as_parquet(lesson, folder / "lesson.parquet")
            results[step] = {
                name: cost(*python, "learn", folder / name, path, *options)
                for name, python in versions(COMMAND).items()
            }
            print(step, results[step], file=sys.stderr)
        held = count
    return results


if __name__ == "__main__":
    run([one_class, many_classes], __doc__)
