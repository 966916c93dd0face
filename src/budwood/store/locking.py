"""One writer at a time."""

import errno
from pathlib import Path
from typing import TYPE_CHECKING

from budwood.progress import Progress

if TYPE_CHECKING:
    from filelock import BaseFileLock

NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP)
LEASE_SECONDS = 60


def acquire_lock(folder: Path, progress: Progress) -> "BaseFileLock":
    from filelock import FileLock, SoftFileLease  # slow to import, and `info` has no use for it

    try:
        # Its own fallback takes the file itself for the lock, and flock leaves that behind.
        return _acquired(FileLock(folder / ".lock", fallback_to_soft=False), progress)
    except OSError as error:
        if error.errno not in NO_FLOCK:
            raise
    # Its holder keeps renewing it, so one that was copied or left by a crash runs out.
    return _acquired(SoftFileLease(folder / ".lease", lease_duration=LEASE_SECONDS), progress)


def has_expired(lock: "BaseFileLock") -> bool:
    """Only a lease can, as when its holder was asleep."""
    return getattr(lock, "compromise", None) is not None


def _acquired(lock: "BaseFileLock", progress: Progress) -> "BaseFileLock":
    try:
        lock.acquire(timeout=0)
    except TimeoutError:
        progress("Waiting for another writer", 0, None)
        lock.acquire()
    return lock
