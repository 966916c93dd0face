"""What every reader makes: samples that are named now and fetched later."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from budwood.data.boxes import Boxes
from budwood.data.splits import standard
from budwood.errors import DataError
from budwood.wording import listed

Positions = NDArray[np.int64]  # of some samples in their source, rising


@dataclass(frozen=True, slots=True)
class Sample:
    """One image. `fetch` gives its path, bytes, PIL image or array, or raises DataError."""

    name: str
    label: str | None
    fetch: Callable[[], object] = field(repr=False, compare=False)
    boxes: Boxes | None = None
    # For a subject: given how to read the picture that `fetch` gives, its part of that.
    cut: Callable[[Any], object] | None = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, name: str, label: str | None, image: object) -> "Sample":
        return cls(name, label, lambda: image)

    @classmethod
    def bad(cls, name: str, cause: str) -> "Sample":
        """A fault that keeps its place in the order, and is reported when it is decoded."""

        def refuse() -> NoReturn:
            raise DataError(cause)

        return cls(name, None, refuse)


class Located(ABC):
    """Samples by where they lie on disk. Any can be read without the others, on any machine."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __iter__(self) -> Iterator[Sample]: ...

    @abstractmethod
    def at(self, positions: Positions) -> "Located": ...

    @abstractmethod
    def name(self, position: int) -> str: ...

    @abstractmethod
    def files(self) -> list[str]:
        """The absolute paths that it reads."""


@dataclass(frozen=True)
class Joined(Located):
    parts: Sequence[Located]

    @cached_property
    def _starts(self) -> Positions:
        return np.cumsum([0, *map(len, self.parts)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __iter__(self) -> Iterator[Sample]:
        return chain.from_iterable(self.parts)

    def at(self, positions: Positions) -> Located:
        owners, firsts = np.unique(self._owners(positions), return_index=True)
        shares = zip(owners, np.split(positions, firsts[1:]), strict=False)
        return Joined([self.parts[at].at(own - self._starts[at]) for at, own in shares])

    def name(self, position: int) -> str:
        owner = self._owners(position)
        return self.parts[owner].name(position - self._starts[owner])

    def files(self) -> list[str]:
        return [file for part in self.parts for file in part.files()]

    def _owners(self, positions: Positions | int) -> Any:
        return self._starts.searchsorted(positions, side="right") - 1


@dataclass(frozen=True)
class Source:
    """Samples in the data's own order, as many times as they are asked for."""

    samples: Callable[[], Iterator[Sample]] = field(repr=False)
    count: int
    notes: list[str] = field(default_factory=list)
    split: str | None = None
    splits: tuple[str, ...] = ()  # the standard names of all that the data has
    boxed: "Source | None" = None  # the pictures with their boxes, if its samples are subjects
    located: Located | None = field(default=None, repr=False)  # the same samples
    parts: "Sequence[Source]" = field(default=(), repr=False)  # that it was joined from

    def __iter__(self) -> Iterator[Sample]:
        return self.samples()

    def at(self, positions: Positions) -> Iterator[Sample]:
        if self.located is not None:
            yield from self.located.at(positions)
            return
        samples, passed = iter(self), 0
        for position in map(int, positions):
            yield from islice(samples, position - passed, position - passed + 1)
            passed = position + 1

    def as_split(self, split: str, splits: Collection[str]) -> "Source":
        others = listed(other for other in splits if other != split)
        note = f"Read the split '{split}'" + (f", not {others}." if others else ".")
        return replace(self.noting(note), split=split, splits=tuple(map(standard, splits)))

    def noting(self, *notes: str) -> "Source":
        return replace(self, notes=[*notes, *self.notes])

    @classmethod
    def of(cls, *samples: Sample) -> "Source":
        return cls(samples.__iter__, len(samples))

    @classmethod
    def joined(cls, sources: "list[Source]") -> "Source":
        located = [source.located for source in sources if source.located is not None]
        return cls(
            lambda: (sample for source in sources for sample in source),
            sum(source.count for source in sources),
            list(dict.fromkeys(note for source in sources for note in source.notes)),
            boxed=cls.joined(boxed) if (boxed := [s.boxed for s in sources if s.boxed]) else None,
            located=Joined(located) if len(located) == len(sources) else None,
            parts=sources,
        )
