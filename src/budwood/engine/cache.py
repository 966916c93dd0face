"""Files that can be made again, each named by a hash of all that it was made from."""

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path

from budwood.paths import expanded

MOST_BYTES = 2_000_000_000
OURS = re.compile(r"[0-9a-f]{64}\..*")
LEARNED = re.compile(r"[0-9a-f]{64}\.(expert|router|onnx).*")  # as budwood 0.1 cached it
# What a cached file computes is decided by this code, which an editable install changes freely.
SOURCES = ("adapters", "backbones", "engine", "experts", "store", "subjects")

Array = NDArray[Any]
Arrays = Mapping[str, Array]


def default_cache() -> "Cache | None":
    """None if the user has set BUDWOOD_CACHE to nothing."""
    folder = os.environ.get("BUDWOOD_CACHE", user_cache_path("budwood", appauthor=False))
    return Cache(expanded(folder)) if folder else None


def remove_learned_copies() -> None:
    """Of heads and adapters, which an old cache would keep after their classes were forgotten."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "budwood")
    for path in expanded(os.environ.get("BUDWOOD_CACHE") or usual).glob("*"):
        if LEARNED.fullmatch(path.name):
            with suppress(OSError):
                path.unlink()


@dataclass(frozen=True)
class Cache:
    folder: Path
    used: set[Path] = field(default_factory=set)  # by the model in hand

    def load(self, *key: object) -> Arrays | None:
        """None for a file that is missing, or fails the checksums of its archive."""
        path = self._path(key)
        with suppress(OSError):  # It may be in a folder that we can only read.
            os.utime(path)
        with suppress(Exception), np.load(path) as archive:  # Damage raises unrelated types.
            arrays = dict(archive)
            if arrays.pop("count") == len(arrays):  # No checksum covers the list of members.
                return arrays
        return None

    def save(self, arrays: Arrays, *key: object) -> None:
        """The file takes its place when it is whole, so writers need no lock."""
        path = self._path(key)
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        handle, draft = tempfile.mkstemp(prefix=path.name, dir=self.folder)
        try:
            with os.fdopen(handle, "wb") as file:
                np.savez(file, allow_pickle=False, **arrays, count=len(arrays))
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)

    def trim(self) -> None:
        """Drop the files that were used longest ago until the rest fit, but none that is in use."""
        with suppress(OSError):  # Another process may be trimming too.
            ours = {p: p.stat() for p in self.folder.iterdir() if OURS.fullmatch(p.name)}
            total = sum(each.st_size for each in ours.values())
            for path in sorted(ours.keys() - self.used, key=lambda path: ours[path].st_mtime):
                if total > MOST_BYTES:
                    path.unlink()
                    total -= ours[path].st_size

    def _path(self, key: object) -> Path:
        digest = hashlib.sha256(json.dumps([_code(), key], sort_keys=True).encode())
        self.used.add(path := self.folder / f"{digest.hexdigest()}.npz")
        return path


@cache
def _code() -> str:
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted(path for part in SOURCES for path in (package / part).rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
