"""Which names are splits, and which split a purpose reads."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from budwood.errors import DataError
from budwood.wording import listed

Purpose = Literal["learn", "evaluate"]

SPELLINGS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
PREFERRED: dict[Purpose, list[str]] = {"learn": ["train"], "evaluate": ["test", "val"]}


def is_split(name: str) -> bool:
    return name.casefold() in SPELLINGS


def is_training(name: str | None) -> bool:
    return name is not None and _standard(name) == "train"


@dataclass(frozen=True)
class SplitRequest:
    purpose: Purpose
    name: str | None = None

    def choose(self, splits: Collection[str], where: object) -> str:
        if self.name is not None and self.name in splits:
            return self.name
        wanted = PREFERRED[self.purpose] if self.name is None else [self.name]
        for name in wanted:
            matches = [split for split in splits if _standard(split) == _standard(name)]
            if len(matches) > 1:
                raise DataError(f"{where} has rival splits {listed(matches)}: use --split.")
            if matches:
                return matches[0]
        raise DataError(
            f"{where} has no {' or '.join(wanted)} split, only {listed(splits)}. "
            "Name the one to read with --split."
        )

    def accept_whole(self, where: object) -> None:
        """Data without splits is read whole, unless one was asked for by name."""
        if self.name is not None:
            raise DataError(f"{where} has no splits, so '{self.name}' cannot be chosen.")


def split_note(split: str, splits: Collection[str]) -> str:
    others = [other for other in splits if other != split]
    return f"Read the split '{split}'" + (f", not {listed(others)}." if others else ".")


def _standard(name: str) -> str:
    return SPELLINGS.get(name.casefold(), name.casefold())
