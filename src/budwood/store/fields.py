"""All of an expert but its files. A field here travels in task files too."""

from typing import Any, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from budwood.config import FEWEST_FOR_UNKNOWN
from budwood.store.records import Record


class ExpertFields(Record, frozen=True):
    name: str
    adapter: str
    tunable: bool = False  # whether a later update may train the adapter
    classes: dict[str, PositiveInt] = Field(min_length=1)  # images of each, in the head's order
    views: list[str] = []
    companion: str | None = None  # its fingerprint
    validated: NonNegativeInt = 0  # held-out images
    tried: NonNegativeInt = 0  # its images when an adapter was last trained
    normal: str | None = None  # the class of good parts
    format_one: bool = False  # whether it still has the files that format 1 gave it

    @model_validator(mode="after")
    def _has_its_normal_class(self) -> Self:
        if self.normal is not None and self.normal not in self.classes:
            raise ValueError("its normal class is none of its classes")
        return self

    @property
    def marks_unknown(self) -> bool:
        return self.validated >= FEWEST_FOR_UNKNOWN

    def fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ExpertFields.model_fields}
