"""Writes that a crash or a full disk leaves whole or undone."""

import errno
import os
import shutil
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

from budwood.errors import BudwoodError

UNFINISHED = ".unfinished"
PAUSES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 2, 4)  # seconds

Result = TypeVar("Result")


def write(path: Path, content: bytes) -> None:
    with _replacing(path, "xb") as file:
        file.write(content)


@contextmanager
def output(path: Path, *, text: bool = True) -> Iterator[IO[Any]]:
    """A file that the user has named, in UTF-8. It takes the old one's place when it is whole."""
    require_replaceable(path)
    options = {"encoding": "utf-8", "errors": "backslashreplace", "newline": ""} if text else {}
    kind, path = "t" if text else "b", path.resolve()
    if path.exists() and not path.is_file():  # a pipe or a device
        with path.open("w" + kind, **options) as file:  # type: ignore[call-overload]
            yield file
        return
    with _replacing(path, "x" + kind, **options) as file:
        with suppress(OSError):  # There may be no old one, or no permissions on this drive.
            shutil.copymode(path, file.name)
        yield file
        require_replaceable(path)  # Someone may have saved it meanwhile.
    with suppress(OSError):
        status = path.stat()
        os.utime(path, ns=(status.st_atime_ns, _sealed_time(status)))


def require_replaceable(path: Path) -> None:
    """Only an output that nobody has touched is replaced: an edited one may hold their labels."""
    status = path.stat() if path.is_file() else None
    if status and status.st_size and status.st_mtime_ns != _sealed_time(status):
        raise BudwoodError(
            f"{path} will not be replaced: budwood did not write it, or it has been changed "
            "or copied since. Name another file, or delete this one."
        )


def _sealed_time(status: os.stat_result) -> int:
    """An output's time of change ends in microseconds that its size decides, and any later save
    breaks that seal. It works for every kind of file, and adds nothing to it or beside it.
    """
    microseconds = 1 + zlib.crc32(b"%d" % status.st_size) % 999_999
    return status.st_mtime_ns // 10**9 * 10**9 + 1000 * microseconds


def move(source: Path, target: Path) -> None:
    patiently(lambda: source.replace(target))
    if os.name == "posix":  # Windows cannot open a folder to flush it.
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # nor can some network drives
                raise
        finally:
            os.close(folder)


def patiently(action: Callable[[], Result], pauses: tuple[float, ...] = PAUSES) -> Result:
    """Windows denies a rename while a reader or a virus scanner has the file, and the reverse."""
    for pause in pauses:
        with suppress(PermissionError):
            return action()
        time.sleep(pause)
    return action()


@contextmanager
def _replacing(path: Path, mode: str, **options: Any) -> Iterator[IO[Any]]:
    unfinished = path.with_name(path.name + UNFINISHED)
    try:
        unfinished.unlink(missing_ok=True)  # A leftover that is a link would be written through.
        with unfinished.open(mode, **options) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        move(unfinished, path)
    finally:
        unfinished.unlink(missing_ok=True)
