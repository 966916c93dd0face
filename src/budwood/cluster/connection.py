"""This process's one connection to a Ray cluster."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from budwood.errors import BudwoodError
from budwood.extras import require_extra
from budwood.wording import cause

SECONDS_TO_ANSWER = 10

_lock = threading.Lock()
_users: list[str] = []  # the address of each block that uses a connection made here


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Blocks may overlap, and keep the workers warm. A caller's own `ray.init` is left be."""
    require_extra("ray")
    import ray

    with _lock:
        if _users and address != _users[0]:
            raise BudwoodError(f"This process is still using the Ray cluster at {_users[0]}.")
        if is_ours := bool(_users) or not ray.is_initialized():
            if not _users:
                _knock(address)
                _connect(address)
            _users.append(address)
    try:
        yield
    finally:
        if is_ours:
            with _lock:
                _users.pop()
                if not _users:
                    ray.shutdown()
                    _let_ray_print(True)


def _knock(address: str) -> None:
    """Left to itself, Ray would try a dead address for many minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(f"//{address}")
        if parts.netloc != address or not parts.hostname or not parts.port:
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), SECONDS_TO_ANSWER).close()
    except ValueError:
        raise BudwoodError(
            f"'{address}' is no Ray address. Give the HOST:PORT that `ray start --head` prints, "
            "or 'auto'."
        ) from None
    except OSError as error:
        raise BudwoodError(f"No Ray cluster answers at {address}: {cause(error)}.") from error


def _let_ray_print(may: bool) -> None:
    """It tells of a lost worker on standard output, among the answers, and has no public switch."""
    from ray._private import worker

    worker._worker_logs_enabled = may


def _connect(address: str) -> None:
    import ray
    from ray.exceptions import RayError

    try:
        # The workers' output would otherwise be mixed into ours, which may be JSON.
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RayError, RuntimeError, ValueError) as error:
        raise BudwoodError(f"Cannot join the Ray cluster at {address}: {cause(error)}") from error
    _let_ray_print(False)
