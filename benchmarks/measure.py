"""Timing rivals in turn, and the peak memory of a process."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

settings = argparse.Namespace(rounds=3, cpu_time=False)


def cpu_seconds():
    """With those of the processes that this one has waited for."""
    return time.process_time() + sum(os.times()[2:4])


def seconds(work):
    clock = cpu_seconds if settings.cpu_time else time.perf_counter
    start = clock()
    work()
    return clock() - start


def race(rivals):
    """Median seconds by name. After a warm-up they take turns, so that drift hits all alike."""
    times = {name: [] for name in rivals}
    for _ in range(1 + settings.rounds):
        for name, work in rivals.items():
            times[name].append(seconds(work))
    for name, taken in times.items():
        print(f"{name}:", *(f"{each:.2f}" for each in taken), "s", file=sys.stderr)
    return {name: statistics.median(taken[1:] or taken) for name, taken in times.items()}


def rates(count, rivals):
    return {name: round(count / taken, 1) for name, taken in race(rivals).items()}


def peak_megabytes(*arguments):
    """Of Python run with these arguments. A small parent starts it, as the peak is inherited."""
    command = [sys.executable, __file__, *map(str, arguments)]
    return int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def run(functions, description):
    """Runs the benchmarks named on the command line, each with a folder of its own."""
    benchmarks = {function.__name__: function for function in functions}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(benchmarks)}")
    parser.add_argument("--rounds", type=int, help="after the warm-up; default: 3")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread of a busy machine")
    parser.add_argument("--keep", type=Path, help="a folder in which the models outlast the run")
    with tempfile.TemporaryDirectory() as temporary:
        root = parser.parse_args(namespace=settings).keep or Path(temporary)
        os.environ.setdefault("BUDWOOD_CACHE", str(root / "cache"))
        for name in settings.names or benchmarks:
            (folder := root / name).mkdir(parents=True, exist_ok=True)
            print(json.dumps({"benchmark": name, **benchmarks[name](folder)}), flush=True)


if __name__ == "__main__":
    child = subprocess.Popen([sys.executable, *sys.argv[1:]], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    print(usage.ru_maxrss // (1_000_000 if sys.platform == "darwin" else 1_000))
    sys.exit(os.waitstatus_to_exitcode(status))
