"""The routes that leave the model as it is."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Query, Request, Response, UploadFile
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from budwood.config import DEFAULT_TOP, DEFAULT_UNKNOWN_RATE
from budwood.data import Decoded, Sample
from budwood.data.decoding import decode_one
from budwood.errors import BudwoodError
from budwood.model.prediction import PredictionOptions, Predictor
from budwood.model.repository import Repository
from budwood.results import Info, Prediction, Unreadable
from budwood.serve.batching import Batcher
from budwood.serve.fields import MULTIPART, Name
from budwood.serve.following import Follower
from budwood.serve.refusals import documented
from budwood.serve.settings import Settings
from budwood.store import describe

DECODERS = 4  # Few, since a small file may hold a vast picture.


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


class Picture(Options):
    file: UploadFile = Field(description="One image.")


@dataclass(frozen=True)
class Health:
    status: Literal["ok", "stale"]
    revision: int
    fault: str | None
    teach: bool
    needs_token: bool


def reading_routes(repository: Repository, settings: Settings) -> APIRouter:
    router, follower, batcher = APIRouter(), Follower(repository), Batcher()
    decoders = ThreadPoolExecutor(DECODERS, thread_name_prefix="budwood-decode")

    def prepare(form: Picture, query: Options) -> tuple[Predictor, Decoded]:
        given = query.model_dump(exclude_none=True)
        given |= form.model_dump(exclude_none=True, exclude={"file"})
        predictor = Predictor(follower.latest(), repository.device, PredictionOptions(**given))
        sample = Sample(form.file.filename or "", None, form.file.file.read)
        return predictor, decode_one(sample, repository.preprocessing(predictor.opened.manifest))

    @router.post("/predict", response_model=Prediction, responses=documented(413, 422, 503))
    async def predict(
        request: Request,
        form: Annotated[Picture, Form(media_type=MULTIPART)],
        query: Annotated[Options, Query()],
    ) -> Response:
        """Label one image, as `budwood predict --json` does. Options go in the form or the query.

        The header `Budwood-Revision` names the revision that answered.
        """
        if len((await request.form()).getlist("file")) > 1:
            raise BudwoodError("Send one file in each request. Concurrent requests are batched.")
        predictor, image = await asyncio.wrap_future(decoders.submit(prepare, form, query))
        if image.error:
            return JSONResponse(asdict(Unreadable(image.name, image.error)), 422)
        record = await asyncio.wrap_future(batcher.ask(predictor, image))
        revision = str(predictor.opened.manifest.revision)
        return JSONResponse(asdict(record), headers={"Budwood-Revision": revision})

    @router.head("/health", include_in_schema=False)
    @router.get("/health")
    def health() -> Health:
        """The revision in use. It is `stale` while the current one cannot be loaded."""
        revision, fault = follower.latest().manifest.revision, follower.fault
        needs_token = settings.teach and bool(settings.token)
        return Health("stale" if fault else "ok", revision, fault, settings.teach, needs_token)

    @router.get("/info", responses=documented(422))
    def info() -> Info:
        """The classes, experts and revisions, as `budwood info --json` gives them."""
        return describe(repository.folder.path)

    return router
