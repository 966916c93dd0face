"""The user's cache, in which a run goes on from its last task; and whether code has changed."""

import ast
import hashlib
import os
import pickle
import random
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from budwood import atomic
from budwood.paths import expanded

State = TypeVar("State")

PACKAGE = Path(__file__).parents[1]
LEAST_SECONDS = 30  # of work, for a snapshot to be worth writing


class Snapshot:
    """A run's state after a task.

    Only pickle can store any method, and loading a pickle can run code. So snapshots lie in the
    user's own cache, and never among the results, which people pass on.
    """

    def __init__(self, key: str) -> None:
        self.file = cache_folder("unfinished-runs") / key
        self.saved_at = time.monotonic()

    def load(self, fresh: State) -> State:
        """The state that was saved, or else `fresh`."""
        try:
            state, python, numpy, torch_state = torch.load(self.file, weights_only=False)
        except (OSError, EOFError, RuntimeError, pickle.UnpicklingError):
            return fresh
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(torch_state)
        return state

    def save(self, state: object) -> None:
        """A method that cannot be pickled, or a full disk, costs only the means to resume."""
        if time.monotonic() - self.saved_at < LEAST_SECONDS:
            return
        generators = random.getstate(), np.random.get_state(), torch.get_rng_state()
        with suppress(Exception):
            self.file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            torch.save((state, *generators), self._unfinished)
            self._unfinished.replace(self.file)
        self.saved_at = time.monotonic()

    def discard(self) -> None:
        for file in (self.file, self._unfinished):
            with suppress(OSError):
                file.unlink()

    @property
    def _unfinished(self) -> Path:
        return self.file.with_suffix(".unfinished")


def cache_folder(name: str) -> Path:
    return expanded(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "budwood" / name


def keep(file: Path, content: bytes) -> None:
    """What the cache has no room for is only made again."""
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        atomic.write(file, content)


def source_digest(modules: Iterable[str]) -> str:
    """A hash of those of these modules that are budwood's, and of all of its that they import."""
    sources: dict[str, str] = {}
    waiting = list(modules)
    while waiting:
        if (name := waiting.pop()) not in sources and (source := _source(name)):
            sources[name] = source
            waiting += _imports(source)
    return hashlib.sha256(ascii(sorted(sources.items())).encode()).hexdigest()


def _source(module: str) -> str:
    package, *path = module.split(".")
    place = PACKAGE.joinpath(*path)
    files = (place / "__init__.py", place.with_suffix(".py")) if package == "budwood" else ()
    return next((file.read_text(encoding="utf-8") for file in files if file.is_file()), "")


@cache
def _imports(source: str) -> list[str]:
    def names(node: ast.AST) -> Iterator[str]:
        if isinstance(node, ast.ImportFrom) and node.module:
            yield node.module
            yield from (f"{node.module}.{each.name}" for each in node.names)  # may be modules

    return [name for node in ast.walk(ast.parse(source)) for name in names(node)]
