"""A place in a stream that can be found again."""

import hashlib
from collections.abc import Iterator
from itertools import islice
from typing import Self

from budwood.data import Decoded
from budwood.errors import DataError
from budwood.store import Bookmark, Rewind


class RowReader:
    """A stream's images, counted and hashed as they pass, so that it can be known again."""

    def __init__(self, images: Iterator[Decoded], task: str | None) -> None:
        self.images, self.rows, self.bad_rows = images, 0, 0
        self.hash = hashlib.sha256((task or "").encode())

    def bookmark(self, rewind: Rewind | None = None) -> Bookmark:
        return Bookmark(rows=self.rows, sha256=self.hash.hexdigest(), rewind=rewind)

    def skip(self, rows: int) -> Self:
        for image in islice(self.images, rows):
            self._count(image)
        return self

    def take(self, length: int, skip_bad: bool) -> tuple[list[Decoded], str | None]:
        """The next rows, and the fault that cut them short, if one did."""
        chunk: list[Decoded] = []
        try:
            for image in islice(self.images, length):
                if image.error and not skip_bad:
                    return chunk, f"{image.name}: {image.error}."
                self._count(image)
                chunk.append(image)
        except DataError as error:
            return chunk, f"{str(error).rstrip('.')}."
        return chunk, None

    def _count(self, image: Decoded) -> None:
        self.rows += 1
        self.bad_rows += bool(image.error)
        self.hash.update(image.digest + (image.label or "").encode() + b"\0")
