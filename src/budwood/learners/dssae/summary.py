from typing import Self

from pydantic import BaseModel, PositiveInt, model_validator

from budwood.learners.base import Setting
from budwood.learners.dssae.growth import ExpansionTest, Growth


class Summary(BaseModel):
    """All of an ensemble that is not a tensor."""

    setting: Setting
    steps_per_batch: PositiveInt
    expansion: ExpansionTest
    classes: list[str]
    experts: list[list[tuple[str, int]]]  # each class and its image count, in the head's order
    samples_seen: int
    growth: list[Growth]

    @model_validator(mode="after")
    def lists_every_class(self) -> Self:
        if unlisted := {name for images in self.experts for name, _ in images} - set(self.classes):
            raise ValueError(f"experts hold classes that are not listed: {sorted(unlisted)}")
        return self
