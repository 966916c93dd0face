"""Which names are splits, and which split a purpose reads."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from budwood.errors import DataError
from budwood.wording import listed

Purpose = Literal["learn", "evaluate", "calibrate"]

SPELLINGS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation", "holdout", "heldout"], "test"),
}
PREFERRED: dict[Purpose, list[str]] = {
    "learn": ["train"],
    "evaluate": ["test", "val"],
    "calibrate": ["val", "test"],
}


def is_split(name: str) -> bool:
    return name.casefold() in SPELLINGS


def is_training(name: str | None) -> bool:
    return standard(name or "") == "train"


def words(name: str) -> list[str]:
    """'train' and 'labels' for train_labels or trainLabels."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def split_in(path: Sequence[str]) -> str | None:
    """The split that a word in a path names, as in train_images/ or valid/_classes.csv."""
    named = (word for part in reversed(path) for word in words(part) if is_split(word))
    return next(map(standard, named), None)


@dataclass(frozen=True)
class SplitRequest:
    purpose: Purpose
    name: str | None = None

    def choose(self, splits: Collection[str], where: object) -> str:
        if self.name is not None and self.name in splits:
            return self.name
        wanted = PREFERRED[self.purpose] if self.name is None else [self.name]
        for name in wanted:
            matches = [split for split in splits if standard(split) == standard(name)]
            if name in matches and name != "train":  # 'test' beside 'eval'
                return name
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


def standard(name: str) -> str:
    name = unicodedata.normalize("NFKC", name).casefold().strip(" .")
    return SPELLINGS.get(name, name)
