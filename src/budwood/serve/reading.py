"""The routes that leave the model as it is."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Form, Query, Request, Response, UploadFile
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from budwood.config import DEFAULT_TOP, DEFAULT_UNKNOWN_RATE, PATCHES
from budwood.data import Decoded, Sample, decode_one, read_frame
from budwood.errors import BudwoodError, ModelError
from budwood.model.asking.prediction import PredictionOptions, Predictor, unknown_notes
from budwood.model.finding.spotting import Search, Spotter
from budwood.model.repository import Repository
from budwood.results import Info, Prediction, Unreadable
from budwood.serve.answering import Batcher, Follower
from budwood.serve.authorisation import may_see_kept_pictures, objection
from budwood.serve.explaining import Explained, explained
from budwood.serve.forms import MULTIPART, FormRoute, Name
from budwood.serve.reference import SAMPLE_PREDICTION, SAMPLE_WHY, TOKEN, UPLOAD_REFUSALS, responses
from budwood.serve.settings import Settings
from budwood.serve.uploads import Places
from budwood.store import describe


class Options(BaseModel, extra="forbid"):
    task: Name | None = Field(None, description="The expert to ask. Default: chosen by the image.")
    top: int | None = Field(None, ge=1, description=f"Candidates to list. Default: {DEFAULT_TOP}.")
    unknown_rate: float | None = Field(
        None,
        ge=0,
        le=1,
        description="The share of taught images that may be marked unknown. "
        f"Default: {DEFAULT_UNKNOWN_RATE}.",
    )
    max_anomaly: float | None = Field(
        None, gt=0, description="The anomaly above which a part is unknown. Default: about 1."
    )
    min_score: float | None = Field(
        None, ge=0, le=1, description="A found subject's least. Default: the cut that counts best."
    )


class Picture(Options):
    file: UploadFile = Field(description="One image.")


PictureForm = Annotated[Picture, Form(media_type=MULTIPART)]
QueryOptions = Annotated[Options, Query()]
Ask = Callable[[Predictor, Decoded], Future[Any]]


@dataclass(frozen=True)
class Health:
    status: Literal["ok", "stale"]
    revision: int
    fault: str | None
    busy: bool
    notes: list[str]
    redo: str | None
    can_explain: bool
    teach: bool
    needs_token: bool
    upload_bytes: int
    lesson_bytes: int


def reading_routes(
    repository: Repository, settings: Settings, places: Places, batcher: Batcher
) -> APIRouter:
    router, follower = APIRouter(route_class=FormRoute), Follower(repository)
    # A thread for each place, so that none waits behind a vast image. They share one pixel budget.
    decoders = ThreadPoolExecutor(places.count, thread_name_prefix="budwood-decode")

    def prepare(form: Picture, query: Options) -> tuple[Predictor, Decoded]:
        if not (opened := follower.latest()):
            raise ModelError("The model is empty: it has no classes. Teach it some first.")
        given = query.model_dump(exclude_none=True)
        given |= form.model_dump(exclude_none=True, exclude={"file"})
        given.pop("min_score", None)
        predictor = Predictor(
            opened, repository.device, PredictionOptions(fast=settings.fast, **given)
        )
        sample = Sample(form.file.filename or "", None, form.file.file.read)
        return predictor, decode_one(sample, repository.preprocessing(opened.manifest))

    async def reply(request: Request, form: Picture, query: Options, ask: Ask) -> Response:
        if len((await request.form()).getlist("file")) > 1:
            raise BudwoodError("Send one file in each request. Concurrent requests are batched.")
        predictor, image = await asyncio.wrap_future(decoders.submit(prepare, form, query))
        if image.error:
            return JSONResponse(asdict(Unreadable(image.name, image.error)), 422)
        record = await asyncio.wrap_future(ask(predictor, image))
        revision = str(predictor.opened.manifest.revision)
        return JSONResponse(asdict(record), headers={"Budwood-Revision": revision})

    documented = partial(responses, 403, *UPLOAD_REFUSALS)

    @router.post(
        "/predict", response_model=Prediction, responses=documented(sample=SAMPLE_PREDICTION)
    )
    async def predict(request: Request, form: PictureForm, query: QueryOptions) -> Response:
        """Label one image, as `budwood predict --json` does. Options go in the form or the query.

        The header `Budwood-Revision` names the revision that answered. A model with a finder adds
        `subjects`, each with its `box`, and the picture's `size`.
        """

        def with_subjects(predictor: Predictor) -> Prediction:
            least = query.min_score if form.min_score is None else form.min_score
            spotter = Spotter(repository, predictor, Search(min_score=least), may_trace=False)
            form.file.file.seek(0)
            sample = Sample(form.file.filename or "", None, form.file.file.read)
            frame = read_frame(sample, spotter.preprocessing)
            return spotter.record(frame, spotter.subjects(frame))

        def ask(predictor: Predictor, image: Decoded) -> Future[Any]:
            if predictor.manifest.findable(predictor.options.task):
                return batcher.between_batches(partial(with_subjects, predictor))
            return batcher.ask(predictor, image)

        return await reply(request, form, query, ask)

    @router.post("/explain", response_model=Explained, responses=documented(sample=SAMPLE_WHY))
    async def explain(request: Request, form: PictureForm, query: QueryOptions) -> Response:
        """As `/predict`, with a heat map and the nearest of the pictures that the model keeps.

        `nearest` is empty unless the request passes the same checks as a change.
        """
        is_owner = may_see_kept_pictures(request, settings)

        def ask(predictor: Predictor, image: Decoded) -> Future[Explained]:
            return batcher.between_batches(partial(explained, predictor, image, is_owner))

        return await reply(request, form, query, ask)

    limits = settings.upload_bytes, settings.lesson_bytes
    fixed = settings.teach, bool(settings.token), *limits
    sample = Health("ok", 3, None, False, [], None, True, *fixed)

    @router.head("/health", include_in_schema=False)
    @router.get("/health", responses=responses(sample=sample))
    def health(request: Request) -> Health:
        """The revision in use. It is `stale` while the current one cannot be loaded."""
        manifest = opened.manifest if (opened := follower.latest()) else None
        fault, notes = follower.fault, list(unknown_notes(manifest)) if manifest else []
        undone = [] if manifest else repository.folder.undone()
        redo = undone[0].checksum if undone else None
        if objection(request, settings):  # They name files and experts.
            fault, notes = fault and "The current revision cannot be loaded.", []
        status: Literal["ok", "stale"] = "stale" if fault else "ok"
        revision = manifest.revision if manifest else 0
        can_explain = bool(manifest and manifest.backbone and manifest.backbone.name != PATCHES)
        return Health(status, revision, fault, places.are_full, notes, redo, can_explain, *fixed)

    @router.get("/info", dependencies=[Depends(TOKEN)], responses=responses(401, 403, 422))
    def info() -> Info:
        """The classes, experts and revisions, as `budwood info --json` gives them."""
        return describe(repository.folder.path)

    return router
