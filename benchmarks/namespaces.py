"""A Ray cluster on one machine, each node in a network namespace of its own. It needs root.

The namespaces are wired only to each other, so nothing that runs in them can reach further.
"""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress

ADDRESS = "10.77.0.1:6379"
# Even with the dashboard off, its process would ask the clouds' metadata addresses where it is.
# Ray also finds its own address by the route to a public server, unless it takes itself to be
# alone. So a node's processes are told that, and only `ray start` knows better.
RAY = """
import sys
from unittest.mock import patch
from ray.scripts.scripts import main
with (
    patch("ray._private.node.Node.start_api_server"),
    patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", True),
    patch("ray._private.services.node_ip_address_from_perspective", return_value=sys.argv[-1]),
):
    main()
"""
ALONE = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# By default Ray takes six minutes to give up the work of a node that has fallen silent.
IMPATIENT = {
    "RAY_health_check_failure_threshold": "2",
    "RAY_grpc_client_keepalive_time_ms": "20000",
    "RAY_grpc_client_keepalive_timeout_ms": "20000",
}


def ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


class Nodes:
    """Node 0 is the head, which has no CPU for Ray: all that reaches it is the driver's."""

    def __init__(self, folder):
        self.names, self.folder = {}, folder
        self.environment = os.environ | {
            **IMPATIENT,
            "OMP_NUM_THREADS": "1",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_TMPDIR": folder,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_worker_niceness": "0",  # or any other work on this machine starves the workers
        }

    def python(self, *arguments, node=0, env=(), **options):
        command = ["ip", "netns", "exec", self.names[node], sys.executable, *map(str, arguments)]
        return subprocess.Popen(command, env=self.environment | dict(env), text=True, **options)

    def start(self):
        node = len(self.names)
        ip("netns", "add", name := f"budwood-{os.getpid()}-{node}")
        self.names[node], own = name, f"10.77.0.{node + 1}"
        if node:
            head, port = self.names[0], f"port{node}"
            ip("-n", head, "link", "add", port, "type", "veth", "peer", "net", "netns", name)
            ip("-n", head, "link", "set", port, "master", "net", "up")
        else:
            ip("-n", name, "link", "add", "net", "address", "02:00:00:00:00:01", "type", "bridge")
        ip("-n", name, "address", "add", f"{own}/24", "dev", "net")
        for link in "lo", "net":
            ip("-n", name, "link", "set", link, "up")
        role = [f"--address={ADDRESS}"] if node else ["--head", "--include-dashboard=false"]
        resources = f"--num-cpus={min(node, 1)}", "--num-gpus=0", f"--object-store-memory={10**9}"
        start = "start", *role, *resources, "--disable-usage-stats", "--node-ip-address", own
        if self.python("-c", RAY, *start, node=node, env=ALONE, stdout=subprocess.DEVNULL).wait():
            raise RuntimeError(f"Node {node} did not start.")

    def kill(self, node):
        """As a power cut would: its link goes first, so no peer is told."""
        ip("-n", self.names[node], "link", "set", "net", "down")
        self.stop(node)

    def stop(self, node):
        while pids := ip("netns", "pids", self.names[node]).split():
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            time.sleep(0.1)

    def traffic(self):
        """The bytes that the head has sent and received. What it only bridges is not counted."""
        files = (f"/sys/class/net/net/statistics/{way}_bytes" for way in ("tx", "rx"))
        return [*map(int, ip("netns", "exec", self.names[0], "cat", *files).split())]


@contextmanager
def cluster(count=3):
    with tempfile.TemporaryDirectory(prefix="ray") as folder:  # short enough for a socket
        nodes = Nodes(folder)
        try:
            for _ in range(count):
                nodes.start()
            yield nodes
        finally:
            for node, name in nodes.names.items():
                nodes.stop(node)
                ip("netns", "delete", name)
