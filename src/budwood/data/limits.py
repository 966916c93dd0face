"""The most that an input may ask for. Each limit is checked before the work that it bounds."""

from dataclasses import dataclass

from budwood.data.images.pixels import LARGEST_PHOTO
from budwood.errors import DataError


@dataclass
class Limit:
    most: int
    unit: str

    def check(self, amount: int, subject: str) -> None:
        if amount > self.most:
            raise DataError(f"{subject} has {amount:,} {self.unit}; the limit is {self.most:,}")


PIXELS = Limit(150_000_000, "pixels")
# Phones take 200 million. With no transparency to lay on white, they need no more memory.
PHOTO_PIXELS = Limit(LARGEST_PHOTO, "pixels")
IMAGE_BYTES = Limit(1_200_000_000, "bytes when decoded")
# Resizing takes memory in proportion to a side, however thin the image.
SIDE = Limit(1_000_000, "pixels on one side")
ARCHIVE_ENTRIES = Limit(2_000_000, "entries")
ENTRY_BYTES = Limit(500_000_000, "bytes when unpacked")
ROW_BYTES = Limit(500_000_000, "bytes a row when unpacked")
MANIFEST_BYTES = Limit(500_000_000, "bytes")
FIELDS = Limit(2_000, "different fields")
LINKS = Limit(16, "paths that lead to it through links")
NESTING = Limit(32, "levels of folders")
CLASSES = Limit(50_000, "classes")
BOXES = Limit(10_000, "boxes")
LABEL_LENGTH = Limit(1_000, "characters")
SPARE_BYTES = 100_000_000


def unpacked(size: int) -> Limit:
    """Pictures hardly compress, so a file that swells beyond this holds something else."""
    return Limit(SPARE_BYTES + 200 * size, "bytes when unpacked")
