"""Paths as a Python caller writes them, with no shell to expand them."""

import os
from pathlib import Path


def expanded(path: str | os.PathLike[str]) -> Path:
    # Path.expanduser would raise for a name such as '~draft.jpg'.
    return Path(os.path.expanduser(path))  # noqa: PTH111
