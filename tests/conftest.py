import os
from collections import Counter
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

# Each tiny backbone would take seconds to compile. tests/compiled has a cache of its own.
os.environ["BUDWOOD_CACHE"] = ""

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


def pytest_terminal_summary(terminalreporter):
    """Each reason for a skip says what the test needs."""
    skipped = terminalreporter.stats.get("skipped", [])
    if skipped:
        terminalreporter.section(f"{len(skipped)} skipped. To run them")
    reasons = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in skipped)
    for reason, count in reasons.most_common():
        terminalreporter.line(f"{count:4}  {reason}")


@pytest.fixture(scope="session")
def benchmark_data():
    """The folder of real benchmark images: one subfolder of Parquet files per data set."""
    if "BUDWOOD_DATA" not in os.environ:
        pytest.skip("set BUDWOOD_DATA to the folder of benchmark images (docs/bench.md)")
    return Path(os.environ["BUDWOOD_DATA"])


@pytest.fixture(scope="session")
def quick_tracing():
    """torch's exporter builds the same table of operators for each piece, at a second a time."""
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    with pytest.MonkeyPatch.context() as patch:
        build = staticmethod(cache(ONNXRegistry.from_torchlib))
        patch.setattr(ONNXRegistry, "from_torchlib", build)
        yield
