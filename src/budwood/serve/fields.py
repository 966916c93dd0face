"""What the routes' forms have in common."""

from typing import Annotated

from pydantic import AfterValidator

from budwood.data.labels import class_name
from budwood.errors import DataError

MULTIPART = "multipart/form-data"


def _checked(text: str) -> str:
    try:
        return class_name(text)
    except DataError as error:
        raise ValueError(str(error)) from error


Name = Annotated[str, AfterValidator(_checked)]  # of a class or task
