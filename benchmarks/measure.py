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

ROUNDS = 3


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def race(rivals, rounds=ROUNDS):
    """Median seconds by name. After a warm-up they take turns, so that drift hits all alike."""
    times = {name: [] for name in rivals}
    for _ in range(1 + rounds):
        for name, work in rivals.items():
            times[name].append(seconds(work))
    return {name: statistics.median(taken[1:]) for name, taken in times.items()}


def rates(count, rivals):
    return {name: round(count / taken, 1) for name, taken in race(rivals).items()}


def peak_megabytes(*arguments):
    """Of Python run with these arguments. A small parent starts it, as the peak is inherited."""
    command = [sys.executable, __file__, *map(str, arguments)]
    return int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def run(functions, description):
    """Runs the benchmarks named on the command line, each in an empty folder."""
    benchmarks = {function.__name__: function for function in functions}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(benchmarks)}")
    for name in parser.parse_args().names or benchmarks:
        with tempfile.TemporaryDirectory() as folder:
            print(json.dumps({"benchmark": name, **benchmarks[name](Path(folder))}), flush=True)


if __name__ == "__main__":
    child = subprocess.Popen([sys.executable, *sys.argv[1:]], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    print(usage.ru_maxrss // (1_000_000 if sys.platform == "darwin" else 1_000))
    sys.exit(os.waitstatus_to_exitcode(status))
