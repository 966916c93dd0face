"""What every reader makes: samples that are named now and fetched later."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from budwood.data.boxes import Boxes
from budwood.data.splits import standard
from budwood.errors import DataError
from budwood.wording import listed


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


@dataclass(frozen=True)
class Source:
    """Samples in the data's own order, as many times as they are asked for."""

    samples: Callable[[], Iterator[Sample]] = field(repr=False)
    count: int
    notes: list[str] = field(default_factory=list)
    split: str | None = None
    splits: tuple[str, ...] = ()  # the standard names of all that the data has
    boxed: "Source | None" = None  # the pictures with their boxes, if its samples are subjects

    def __iter__(self) -> Iterator[Sample]:
        return self.samples()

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
        return cls(
            lambda: (sample for source in sources for sample in source),
            sum(source.count for source in sources),
            list(dict.fromkeys(note for source in sources for note in source.notes)),
            boxed=cls.joined(boxed) if (boxed := [s.boxed for s in sources if s.boxed]) else None,
        )
