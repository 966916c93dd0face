"""A real Ray cluster that talks to nothing but 127.0.0.1."""

import os
import tempfile
from unittest.mock import patch

import pytest

from budwood.cluster import connected


@pytest.fixture(scope="module")
def address():
    """Of a cluster with two CPUs. The connection is held, so its workers import torch once."""
    from ray.cluster_utils import Cluster

    # Ray stays on the loopback address when it is told that clusters are not supported here.
    settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    settings["RAY_worker_niceness"] = "0"  # or tests that run beside these starve the workers
    with (
        tempfile.TemporaryDirectory(prefix="ray") as folder,  # short enough for a socket
        patch.dict(os.environ, settings, RAY_TMPDIR=folder),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # With the dashboard and the statistics both off, the dashboard's process still starts,
        # and asks the cloud providers' metadata addresses where it is. Tasks do not need it.
        patch("ray._private.node.Node.start_api_server"),
    ):
        cluster = Cluster()
        try:
            cluster.add_node(
                num_cpus=2,
                num_gpus=1,  # which Ray counts and assigns without looking for a card
                node_ip_address="127.0.0.1",
                include_dashboard=False,
                include_log_monitor=False,
                no_monitor=True,
            )
            assert cluster.address.startswith("127.0.0.1:")
            with connected(cluster.address):
                yield cluster.address
        finally:
            cluster.shutdown()
