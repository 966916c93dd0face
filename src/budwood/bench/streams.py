"""Runs a `Learner` under the `OnePass` protocol, and tells it only what it needs."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, compress, islice
from operator import eq

import torch
from torch import Tensor, nn

from budwood.baselines.base import Learner
from budwood.baselines.built_in import BuiltIn
from budwood.bench.benchmark import DataSet
from budwood.bench.images import Images
from budwood.bench.measurement import Measurement, Watchers, require_finite
from budwood.bench.protocols import OnePass
from budwood.errors import BudwoodError

TEST_BATCH = 200


def run_stream(
    learner: Learner, data: DataSet, protocol: OnePass, watchers: Watchers
) -> Measurement:
    stage, progress, snapshot, logs = watchers
    generator = torch.Generator().manual_seed(learner.setting.seed)
    tasks = data.split(protocol, learner.setting.seed)
    task_of = {name: number for number, task in enumerate(tasks) for name in task.train.groups}
    stream = in_order(data.train, task_of, protocol.fuzziness, generator)
    test = data.test.shuffled(generator)  # so that batch mates say nothing of the task
    is_told = learner.needs.boundaries or learner.needs.task_ids

    learner, result, seen = snapshot.load((learner, Measurement(), 0))
    progress(stage, seen, len(stream))
    ends = enumerate(accumulate(len(task.train) for task in tasks))
    for number, end in islice(ends, len(result.matrix), None):
        if not is_told:  # A short batch would give the boundary away.
            end = protocol.batch_size * math.ceil(end / protocol.batch_size)
        with result.learning(logs):
            for batch in stream.between(seen, end).batches(protocol.batch_size):
                learner.observe(_shown(learner, batch), list(batch.labels))
                seen += len(batch)
                progress(stage, seen, len(stream))
            if is_told:
                learner.end_task()
            if number == len(tasks) - 1:
                learner.finish()
        # A method's loss is its own affair, but one that is not finite shows in the weights.
        require_finite(w for module in _modules_in(vars(learner)) for w in module.parameters())
        asked = test.of_groups({name for name, task in task_of.items() if task <= number})
        totals = Counter(task_of[group] for group in asked.groups)
        whole = (task.test for task in tasks[: number + 1])
        batches = whole if learner.needs.whole_test_tasks else asked.batches(TEST_BATCH)
        right = Counter(task_of[group] for group in _rightly_labelled(learner, batches))
        result.matrix.append([right[task] / totals[task] for task in range(number + 1)])
        result.along_stream.append((seen, right.total() / len(asked)))
        snapshot.save((learner, result, seen))
    result.stored_bytes = int(learner.stored_bytes)
    result.experts = learner.expert_count if isinstance(learner, BuiltIn) else None
    return result


def in_order(
    images: Images, task_of: dict[str, int], fuzziness: float, generator: torch.Generator
) -> Images:
    """Task after task, each shuffled. As in GMED, each first swaps a share with the next."""
    tasks = torch.tensor([task_of[group] for group in images.groups])
    places = torch.rand(len(images), generator=generator, dtype=torch.float64)

    def drawn_from(task: int) -> Tensor:
        rows = (tasks == task).nonzero().flatten()
        return rows[torch.randperm(len(rows), generator=generator)]

    for task in range(int(tasks.max()) if fuzziness else 0):
        early, late = drawn_from(task), drawn_from(task + 1)
        count = min(round(fuzziness * len(early)), len(late))
        tasks[early[:count]], tasks[late[:count]] = task + 1, task
    return images[(tasks + places).argsort(stable=True).tolist()]


def _shown(learner: Learner, images: Images) -> Tensor:
    return images.stand_ins if learner.needs.only_features else images.pixels


def _modules_in(thing: object) -> Iterator[nn.Module]:
    if isinstance(thing, nn.Module):
        yield thing
    elif isinstance(thing, dict | list | tuple):
        for part in thing.values() if isinstance(thing, dict) else thing:
            yield from _modules_in(part)


def _rightly_labelled(learner: Learner, batches: Iterable[Images]) -> list[str]:
    """The group of each such image."""
    right: list[str] = []
    for batch in batches:
        answers = learner.predict(_shown(learner, batch))
        is_names = isinstance(answers, Sequence) and all(isinstance(a, str) for a in answers)
        if not is_names or len(answers) != len(batch):
            raise BudwoodError(
                f"{type(learner).__name__}.predict must return a list with a class name "
                "for each image."
            )
        right += compress(batch.groups, map(eq, batch.labels, answers))
    return right
