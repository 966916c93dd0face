"""Files that can be made again, each named by a hash of all that it was made from."""

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar

from budwood.paths import expanded

MOST_BYTES = 2_000_000_000
OURS = re.compile(r"[0-9a-f]{64}\..*")
# What a cached file computes is decided by this code, which an editable install changes freely.
SOURCES = ("adapters", "backbones", "compiled", "experts", "export", "store")

Part = TypeVar("Part")


def default_cache() -> "Cache | None":
    """None if the user has set BUDWOOD_CACHE to nothing."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "budwood")
    folder = os.environ.get("BUDWOOD_CACHE", usual)
    return Cache(expanded(folder)) if folder else None


@dataclass(frozen=True)
class Cache:
    folder: Path

    def path(self, kind: str, *facts: object) -> Path:
        key = json.dumps([_code(), kind, *facts], sort_keys=True)
        return self.folder / f"{hashlib.sha256(key.encode()).hexdigest()}.{kind}"

    def holds(self, path: Path) -> bool:
        """Asking counts as a use."""
        with suppress(OSError):  # It may be missing, or in a folder that we can only read.
            os.utime(path)
        return path.is_file()

    def load(self, path: Path, load: Callable[[Path], Part]) -> Part | None:
        """None for a file that is missing or damaged."""
        with suppress(Exception):  # ONNX Runtime's errors have no other type in common.
            return load(path) if self.holds(path) else None
        return None

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """Where to write a file, which is put at `path` when whole. Writers need no lock."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        handle, draft = tempfile.mkstemp(path.suffix, path.name, self.folder)
        os.close(handle)
        try:
            yield Path(draft)
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)

    def mark(self, path: Path) -> None:
        """An empty file, for a fact that was slow to find out."""
        if not self.holds(path):
            with self.writing(path):
                pass

    def trim(self) -> None:
        """Drop the files that were used longest ago, until the rest fit."""
        with suppress(OSError):  # Another process may be trimming too.
            ours = {p: p.stat() for p in self.folder.iterdir() if OURS.fullmatch(p.name)}
            total = 0
            for path in sorted(ours, key=lambda path: -ours[path].st_mtime):
                total += ours[path].st_size
                if total > MOST_BYTES:
                    path.unlink()


@cache
def _code() -> str:
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted(path for part in SOURCES for path in (package / part).glob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
