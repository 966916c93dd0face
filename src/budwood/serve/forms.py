"""How the routes' multipart forms are read, and the fields that they share."""

from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Annotated, Any

from fastapi import Request, Response, UploadFile
from fastapi.routing import APIRoute
from pydantic import AfterValidator, BaseModel, Field, TypeAdapter, ValidationError
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser

from budwood.data import Box, Boxes, Sample, Source
from budwood.data.frames import subjects_of
from budwood.data.labels import class_name
from budwood.errors import DataError
from budwood.wording import counted

MULTIPART = "multipart/form-data"
MOST_FIELDS = 1_010  # beside the files: a label for each of them, and the options


def _checked(text: str) -> str:
    if not text.strip():
        raise ValueError("a name cannot be empty, or spaces alone")
    try:
        return class_name(text)
    except DataError as error:
        raise ValueError(str(error)) from error


Name = Annotated[str, AfterValidator(_checked)]  # of a class or task


class Images(BaseModel, extra="forbid"):
    file: list[UploadFile] = Field(description="An image. Repeat the field for up to 999.")
    task: Name | None = Field(None, description="The expert to use. Default: chosen.")

    def source(self) -> Source:
        """In memory, since a job outlives its request's files."""
        samples = [
            Sample.of(upload.filename or "", label, upload.file.read())
            for upload, label in zip(self.file, self._labels(), strict=True)
        ]
        return Source(lambda: iter(samples), len(samples))

    def _labels(self) -> list[str] | list[None]:
        return [None] * len(self.file)


class LabelledImages(Images):
    label: list[Name] = Field(
        description="A class: one for all files, or one for each.", examples=[["wren"]]
    )

    def _labels(self) -> list[str]:
        if len(self.label) not in (1, len(self.file)):
            raise DataError(
                f"{counted(len(self.file), 'file')} came with {counted(len(self.label), 'label')}. "
                "Give one label for all, or one for each."
            )
        return self.label * (len(self.file) // len(self.label))


class Boxed(BaseModel):
    box: tuple[float, float, float, float]
    label: Name


class BoxedImages(Images):
    boxes: list[str] = Field(
        description="One for each file: a JSON list of its subjects, each with its `label` and its "
        "`box`, as left, top, right and bottom in the upright picture's pixels.",
        examples=[['[{"box": [4, 4, 20, 20], "label": "wren"}]']],
    )

    def source(self) -> Source:
        if len(self.boxes) != len(self.file):
            raise DataError("Give `boxes` once for each file. A file with no subject has [].")
        samples = []
        for sample, text in zip(super().source(), self.boxes, strict=True):
            try:
                subjects = TypeAdapter(list[Boxed]).validate_json(text)
            except ValidationError:
                shape = "a JSON list of records, each with a `box` of four numbers and a `label`"
                raise DataError(f"The boxes of {sample.name} must be {shape}.") from None
            boxes = Boxes([Box.of(each.box, each.label) for each in subjects])
            samples.append(replace(sample, boxes=boxes))
        return subjects_of(Source(lambda: iter(samples), len(samples)))


class FormRoute(APIRoute):
    """A route whose form holds one file open at most. macOS allows a process only 256."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_form(request: Request) -> Response:
            return await handle(_FormRequest(request.scope, request.receive))

        return handle_form


class _FormRequest(Request):
    _parsed: FormData | None = None

    async def form(self, **limits: Any) -> FormData:  # type: ignore[override]
        if not self.headers.get("content-type", "").startswith(MULTIPART):
            return await super().form(**limits)
        if self._parsed is None:
            parser = _Parser(self.headers, self.stream(), **{"max_fields": MOST_FIELDS} | limits)
            try:
                self._parsed = await parser.parse()
            except MultiPartException as error:
                raise HTTPException(400, error.message) from error
        return self._parsed


class _Parser(MultiPartParser):
    def on_part_end(self) -> None:
        super().on_part_end()
        if not isinstance(self.items[-1][1], str):
            self.spool_max_size = 0  # Later files stay in memory, whatever their size.
