"""Writes that a crash leaves whole or undone."""

import errno
import os
from pathlib import Path

UNFINISHED = ".unfinished"


def write(path: Path, content: bytes) -> None:
    unfinished = path.with_name(path.name + UNFINISHED)
    try:
        unfinished.unlink(missing_ok=True)  # A leftover that is a link would be written through.
        with unfinished.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        move(unfinished, path)
    finally:
        unfinished.unlink(missing_ok=True)


def move(source: Path, target: Path) -> None:
    source.replace(target)
    if os.name == "posix":  # Windows cannot open a folder to flush it.
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # nor can some network drives
                raise
        finally:
            os.close(folder)
