"""Lists a folder on disk."""

import errno
import os
from functools import partial
from pathlib import Path

from budwood.data import limits
from budwood.data.tree import File, Tree, is_hidden, is_image
from budwood.errors import DataError
from budwood.wording import cause


def list_folder(folder: Path) -> Tree:
    try:
        return _list(folder, above=())
    except OSError as error:
        reason = "its links form a loop" if error.errno == errno.ELOOP else cause(error)
        raise DataError(f"{error.filename} cannot be read: {reason}") from error


def _list(folder: Path, above: tuple[Path, ...]) -> Tree:
    real = folder.resolve()
    if real in above:
        raise DataError(f"{folder} is a link back to {real}, which makes a loop.")
    limits.NESTING.check(len(above), str(folder))
    tree = Tree(str(folder))
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except FileNotFoundError:  # A watched folder changes while it is listed.
        return tree
    for entry in entries:
        if is_hidden(entry.name):
            tree.hidden += 1
        elif entry.is_dir():
            tree.folders[entry.name] = _list(folder / entry.name, (*above, real))
        elif entry.is_symlink() and not Path(entry).exists():
            tree.images.append(File(entry.path, partial(Path, entry.path), broken_link=True))
        elif is_image(entry.name):
            tree.images.append(File(entry.path, partial(Path, entry.path)))
        else:
            tree.other_files.append(entry.path)
    return tree
