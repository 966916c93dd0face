import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def benchmark_data():
    """The folder of real benchmark images: one subfolder of Parquet files per data set."""
    if "BUDWOOD_DATA" not in os.environ:
        pytest.skip("set BUDWOOD_DATA to the folder of benchmark images")
    return Path(os.environ["BUDWOOD_DATA"])
