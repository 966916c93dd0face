"""All of an expert but its files. A field here travels in task files too."""

from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from budwood.config import FEWEST_FOR_UNKNOWN
from budwood.store.records import Record

Share = Annotated[float, Field(ge=0, le=1)]


class ExpertFields(Record, frozen=True):
    name: str
    adapter: str
    tunable: bool = False  # whether a later update may train the adapter
    classes: dict[str, PositiveInt] = Field(min_length=1)  # images of each, in the head's order
    views: list[str] = []
    companion: str | None = None  # its fingerprint
    validated: NonNegativeInt = 0  # held-out images
    accuracies: list[Share | None] = []  # held out, of each class
    tried: NonNegativeInt = 0  # its images when an adapter was last trained
    normal: str | None = None  # the class of good parts
    format_one: bool = False  # whether it still has the files that format 1 gave it

    @model_validator(mode="after")
    def _goes_with_its_classes(self) -> Self:
        if self.normal is not None and self.normal not in self.classes:
            raise ValueError("its normal class is none of its classes")
        if self.accuracies and len(self.accuracies) != len(self.classes):
            raise ValueError("its accuracies are not those of its classes")
        return self

    @property
    def marks_unknown(self) -> bool:
        return self.validated >= FEWEST_FOR_UNKNOWN

    def fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ExpertFields.model_fields}
