"""The routes that change the model, or help to. They exist only with --teach."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Form, HTTPException, Query, Response, UploadFile
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field

from budwood.config import DEFAULT_CONFIDENCE, DEFAULT_SUGGESTIONS
from budwood.data import Preprocessing, Source, decode
from budwood.model import repository_of
from budwood.serve.exporting import Exporter
from budwood.serve.forms import MULTIPART, BoxedImages, FormRoute, Images, LabelledImages, Name
from budwood.serve.jobs import Job, Jobs, Kind, Work
from budwood.serve.reference import TOKEN, UPLOAD_REFUSALS, responses
from budwood.serve.refusals import UnreadableImages
from budwood.serve.sharing import add_upload, packed

Key = Annotated[
    str | None,
    Query(
        max_length=100,
        description="Any text that is new. Sent again, it gives the same job and starts none.",
    ),
]


class Lesson(LabelledImages):
    task: Name | None = Field(None, description="The expert to make or extend. Default: chosen.")
    refit: bool = Field(False, description="Make the expert again from these images alone.")
    keep: int | None = Field(
        None, ge=0, description="Pictures to store of each class, from now on. Default: as before."
    )
    normal: Name | None = Field(None, description="The class of good parts.")
    force: bool = Field(False, description="Go on even if an expert loses most of what it knows.")


class BoxLesson(BoxedImages):
    force: bool = Field(False, description="As for `/teach`.")


class Candidates(Images):
    count: int = Field(
        DEFAULT_SUGGESTIONS, ge=1, description=f"How many to pick. Default: {DEFAULT_SUGGESTIONS}."
    )


class Calibrating(LabelledImages):
    precision: float = Field(
        gt=0, lt=1, description="The share of accepted answers to be right.", examples=[0.95]
    )
    confidence: float = Field(
        DEFAULT_CONFIDENCE,
        gt=0,
        lt=1,
        description=f"How sure the promise is to hold. Default: {DEFAULT_CONFIDENCE}.",
    )
    only: Name | None = Field(None, description="One class to make the promise of. Default: all.")


class Testing(LabelledImages):
    pin: bool = Field(
        False, description="Store these images, and score each later revision on them."
    )
    revision: int | None = Field(
        None, ge=1, description="An earlier one to ask, of those in `/info`. Default: the current."
    )


class Adding(BaseModel, extra="forbid"):
    file: UploadFile = Field(description="A task file, from `budwood pack` or `GET /pack`.")
    task: Name | None = Field(None, description="Its name here. Default: as it was packed.")
    into: Name | None = Field(
        None, description="The expert that it joins, as if both were taught there. Default: none."
    )
    keep: int | None = Field(None, ge=0, description="As for `/teach`.")


class Renaming(BaseModel, extra="forbid"):
    old: Name = Field(description="The class's name.", examples=["wren"])
    new: Name = Field(description="The name that it is to have.", examples=["robin"])
    task: Name | None = Field(None, description="Its expert. Needed if several have the class.")
    merge: bool = Field(False, description="Join it to the class that has the new name.")


class Forgetting(BaseModel, extra="forbid"):
    label: Name | None = Field(None, description="The class to drop.", examples=["wren"])
    task: Name | None = Field(None, description="Its expert or, alone, the expert to drop.")
    pinned: bool = Field(False, description="Drop the pinned test set instead.")


def changing_routes(jobs: Jobs, exporter: Exporter) -> APIRouter:
    router, model = APIRouter(route_class=FormRoute, dependencies=[Depends(TOKEN)]), jobs.model
    repository = repository_of(model)

    def starts(kind: Kind) -> Callable[[Callable[..., Job]], Work]:
        documented = responses(401, 403, 409, *UPLOAD_REFUSALS, sample=Job(1, kind), status=202)
        return router.post(f"/{kind}", status_code=202, responses=documented)

    @starts("teach")
    def teach(form: Annotated[Lesson, Form(media_type=MULTIPART)], key: Key = None) -> Job:
        """Start to learn these images. One that was learned under another label is corrected.

        If any cannot be read, the refusal lists them in `unreadable`, and none is learned.
        """
        source = form.source()
        conflicts = _conflicts(source, repository.preprocessing_to_learn(source))
        work = partial(model.learn, source, **form.model_dump(exclude={"file", "label"}))
        return jobs.start("teach", work, key, conflicts=conflicts)

    @starts("boxes")
    def boxes(form: Annotated[BoxLesson, Form(media_type=MULTIPART)], key: Key = None) -> Job:
        """Start to learn where subjects are, and what. A picture that comes again is mended."""
        work = partial(model.learn, form.source(), task=form.task, force=form.force)
        return jobs.start("boxes", work, key)

    @starts("adapt")
    def adapt(form: Annotated[Images, Form(media_type=MULTIPART)], key: Key = None) -> Job:
        """Start to learn a new camera from unlabelled images. It ends with `update`.

        If that would not help, nothing is saved, and the update's `notes` say why.
        """
        return jobs.start("adapt", partial(model.adapt, form.source(), task=form.task), key)

    @starts("undo")
    def undo(
        checksum: Annotated[str, Query(description="The current revision's.", examples=["3f9a"])],
        key: Key = None,
    ) -> Job:
        """Start to step back one revision. The job fails if the model has moved on.

        Kept pictures that the revision `erased` do not come back.
        """
        return jobs.start("undo", partial(model.undo, checksum=checksum), key)

    @starts("redo")
    def redo(
        checksum: Annotated[str, Query(description="The undone revision's.", examples=["3f9a"])],
        key: Key = None,
    ) -> Job:
        """Start to take back the last undo, as is possible until the next change."""
        return jobs.start("redo", partial(model.redo, checksum=checksum), key)

    @starts("rename")
    def rename(form: Annotated[Renaming, Form(media_type=MULTIPART)], key: Key = None) -> Job:
        """Start to give a class another name, or to merge it into another."""
        return jobs.start("rename", partial(model.rename, **dict(form)), key)

    @starts("forget")
    def forget(form: Annotated[Forgetting, Form(media_type=MULTIPART)], key: Key = None) -> Job:
        """Start to drop a class, or a whole expert."""
        return jobs.start("forget", partial(model.forget, **dict(form)), key)

    @starts("withdraw")
    def withdraw(form: Annotated[Images, Form(media_type=MULTIPART)], key: Key = None) -> Job:
        """Start to forget these images, as `forget --images` does. It ends with `withdrawal`."""
        work = partial(model.forget, images=form.source(), task=form.task)
        return jobs.start("withdraw", work, key)

    @starts("suggest")
    def suggest(form: Annotated[Candidates, Form(media_type=MULTIPART)], key: Key = None) -> Job:
        """Start to pick those most worth a label. It stores none, and ends with `suggestions`."""
        work = partial(model.suggest, form.source(), count=form.count, task=form.task)
        return jobs.start("suggest", work, key)

    @starts("audit")
    def audit(form: Annotated[LabelledImages, Form(media_type=MULTIPART)], key: Key = None) -> Job:
        """Start to find wrong labels and duplicates. It stores none, and ends with `suspects`."""
        return jobs.start("audit", partial(model.audit, form.source(), task=form.task), key)

    @starts("calibrate")
    def calibrate(form: Annotated[Calibrating, Form(media_type=MULTIPART)], key: Key = None) -> Job:
        """Start to set the thresholds of `accepted`. It ends with `calibration`.

        Give it images that the model has not learned. It stores none.
        """
        terms = form.model_dump(include={"precision", "confidence", "task"})
        work = partial(model.calibrate, form.source(), label=form.only, **terms)
        return jobs.start("calibrate", work, key)

    @starts("evaluate")
    def evaluate(form: Annotated[Testing, Form(media_type=MULTIPART)], key: Key = None) -> Job:
        """Start to test the model on images that it has not learned. It ends with `accuracy`."""
        source = form.source()
        conflicts = _conflicts(source, repository.preprocessing_to_learn(source))
        work = partial(model.evaluate, source, task=form.task, pin=form.pin, revision=form.revision)
        return jobs.start("evaluate", work, key, conflicts=conflicts)

    @starts("add")
    def add(form: Annotated[Adding, Form(media_type=MULTIPART)], key: Key = None) -> Job:
        """Start to take in a packed task. To join another, it must have come with its sums."""
        adding = partial(model.add, task=form.task, into=form.into, keep=form.keep)
        upload = form.file.filename or "The upload", form.file.file.read()
        return jobs.start("add", partial(add_upload, adding, *upload), key)

    @router.get("/pack", response_class=Response, responses=responses(401, 403, 422))
    def pack(
        task: Annotated[Name, Query(description="The expert to pack.", examples=["birds"])],
        with_sums: Annotated[bool, Query(description="Include what it needs to learn.")] = False,
        with_pictures: Annotated[bool, Query(description="And its kept pictures.")] = False,
    ) -> Response:
        """One expert as a task file, as `budwood pack` writes it."""
        packing = partial(model.pack, task=task, with_sums=with_sums, with_pictures=with_pictures)
        return Response(packed(packing), media_type="application/octet-stream")

    @starts("export")
    def export(
        task: Annotated[Name | None, Query(description="One expert. Default: all.")] = None,
        key: Key = None,
    ) -> Job:
        """Start to write the files of `budwood export`. `GET /export` then gives them."""
        return jobs.start("export", partial(exporter.export, task, repository.progress), key)

    @router.get("/export", response_class=FileResponse, responses=responses(401, 403, 404, 422))
    def download() -> FileResponse:
        """The export, as a zip that is named for its revision.

        If the model has changed since `POST /export`, the answer waits while it is made again.
        """
        if not (archive := exporter.current()):
            raise HTTPException(404, "There is no export. POST /export makes one.")
        return FileResponse(archive, media_type="application/zip", filename=archive.name)

    running = Job(1, "teach", "running", "Reading", 4, 9)

    @router.get("/job", responses=responses(401, 403, 422, sample=running))
    async def job(
        number: Annotated[int | None, Query(description="That of one of the last 100.")] = None,
        key: Annotated[str | None, Query(description="The key that it was started with.")] = None,
    ) -> Job | None:
        """The progress or outcome of a job, by default the latest. Null if there is none."""
        return jobs.find(number, key)

    @router.post("/access", status_code=204, responses=responses(401, 403))
    async def access() -> None:
        """Do nothing, but pass the same checks as a change. It tries a token before an upload."""

    return router


def _conflicts(source: Source, preprocessing: Preprocessing) -> list[str]:
    """The uploads that show one image under several labels. Any unreadable one is a refusal."""
    causes, copies = {}, defaultdict(list)
    for index, image in enumerate(decode(source, preprocessing)):
        if image.error:
            causes[index] = image.error
        else:
            copies[image.digest].append((image.name, image.label))
    if causes:
        raise UnreadableImages([sample.name for sample in source], causes)
    disputed = (same for same in copies.values() if len({label for _, label in same}) > 1)
    return [name for same in disputed for name, _ in same]
