"""The routes that change the model. They exist only with --teach."""

from typing import Annotated

from fastapi import APIRouter, Form, Query, UploadFile
from pydantic import BaseModel, Field

from budwood.data import Sample, decode
from budwood.errors import DataError
from budwood.model.repository import Repository
from budwood.serve.fields import MULTIPART, Name
from budwood.serve.jobs import Job, Teacher
from budwood.serve.refusals import documented
from budwood.wording import counted


class Examples(BaseModel, extra="forbid"):
    file: list[UploadFile] = Field(description="An image. Repeat the field for up to 999.")
    label: list[Name] = Field(description="A class, old or new: one for all files, or one each.")
    task: Name | None = Field(None, description="The expert to make or extend. Default: chosen.")

    def samples(self) -> list[Sample]:
        labels = self.label * len(self.file) if len(self.label) == 1 else self.label
        if len(labels) != len(self.file):
            raise DataError(
                f"{counted(len(self.file), 'file')} came with {counted(len(labels), 'label')}. "
                "Give one label for all, or one for each."
            )
        return [
            Sample.of(upload.filename or "", label, upload.file.read())
            for upload, label in zip(self.file, labels, strict=True)
        ]


def changing_routes(repository: Repository, teacher: Teacher) -> APIRouter:
    router = APIRouter()

    @router.post("/teach", status_code=202, responses=documented(401, 403, 409, 413, 422, 503))
    def teach(examples: Annotated[Examples, Form(media_type=MULTIPART)]) -> Job:
        """Start to learn these images. One that was learned under another label is corrected."""
        samples = examples.samples()
        images = decode(samples, repository.preprocessing(repository.read().manifest))
        if faults := [f"{image.name}: {image.error}" for image in images if image.error]:
            raise DataError("\n".join(["Nothing was learned. These cannot be read:", *faults]))
        return teacher.teach(samples, examples.task)

    @router.post("/undo", status_code=202, responses=documented(401, 403, 409, 422))
    def undo(checksum: Annotated[str, Query(description="The current revision's.")]) -> Job:
        """Start to step back one revision. The job fails if the model has moved on."""
        return teacher.undo(checksum)

    @router.get("/job")
    async def job() -> Job | None:
        """The progress or outcome of the latest change, or null before the first."""
        return teacher.job

    return router
