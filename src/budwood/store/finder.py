"""A finder's record, and what its files hold. It imports no torch, for `info`."""

from typing import Self

from pydantic import Field, model_validator

from budwood.config import DIGEST_BYTES, LARGEST_IMAGE_SIZE
from budwood.store.records import Record
from budwood.store.schema import F32, I64, U8, Schema, Spec, triangle
from budwood.store.tensors import TensorFile

WEIGHTS: Schema = {
    "heat": Spec(F32, ("classes", "patch")),
    "box": Spec(F32, ("classes", "patch", 4)),
    "mend": Spec(F32, ("classes", "around", 5)),
    "cuts": Spec(F32, ("classes",), 1e-6),
    "evidence": Spec(I64, ("classes",), 0),
    "depths": Spec(I64, ("classes",), 0, 3),
}
SUMS: Schema = {
    "heat.gram": Spec(F32, (triangle("patch"),)),
    "heat.cross": Spec(F32, ("patch", "classes")),
    "box.gram": Spec(F32, (triangle("box"),)),
    "box.cross": Spec(F32, ("box", 4)),
    "mend.gram": Spec(F32, (triangle("mend"),)),
    "mend.cross": Spec(F32, ("mend", 5)),
}
MARKS: Schema = {
    "digests": Spec(U8, ("pictures", DIGEST_BYTES)),
    "depths": Spec(I64, ("pictures",), 0, 3),
    "owners": Spec(I64, ("boxes",), 0, "pictures"),
    "boxes": Spec("float64", ("boxes", 4), 0),
    "targets": Spec(I64, ("boxes",), 0, "classes"),
}


class FinderFields(Record, frozen=True):
    size: int = Field(ge=28, le=LARGEST_IMAGE_SIZE)  # of the squares that it looks at
    classes: list[str] = Field(min_length=1)
    groups: list[list[str | None]] = []  # those boxed in each group of pictures; None if forgotten


class FinderRecord(FinderFields, frozen=True):
    files: dict[str, TensorFile]  # "weights", and "sums.N" and "marks.N" for each group

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        own = (f"{part}.{at}" for part in ("sums", "marks") for at in range(len(self.groups)))
        if self.files.keys() != {"weights", *own} or len({*self.classes}) < len(self.classes):
            raise ValueError("the finder has not the files of its groups, or a class twice")
        return self

    def without_sums(self) -> Self:
        """All that prediction needs, in memory."""
        files = {"weights": self.files["weights"].in_memory()}
        return self.model_copy(update={"groups": [], "files": files})
