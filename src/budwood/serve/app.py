"""Puts the routes, their upload limits and their authorisation together."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version

from fastapi import FastAPI

from budwood.backbones import choose_device
from budwood.model import Model, repository_of
from budwood.model.asking.compiling import Compiler
from budwood.model.methods.experts import require_experts
from budwood.serve.answering import Batcher
from budwood.serve.authorisation import QUESTIONS, Authorisation
from budwood.serve.changing import changing_routes
from budwood.serve.exporting import Exporter
from budwood.serve.folders import folder_routes
from budwood.serve.jobs import Jobs
from budwood.serve.pages import add_pages
from budwood.serve.reading import reading_routes
from budwood.serve.reference import describe_fields
from budwood.serve.refusals import explain_refusals
from budwood.serve.settings import Settings
from budwood.serve.uploads import Places, UploadLimits

LESSONS_ARRIVING = 2


def create_app(
    folder: str | os.PathLike[str],
    settings: Settings,
    device: str | None,
    backbone: str | None = None,
    image_size: int | None = None,
) -> FastAPI:
    """Loads the model now, so that a damaged one is refused before anything listens.

    With teaching, there need be none yet: the first lesson makes it.
    """
    device = str(choose_device(device, for_threads=True))
    open_model = partial(Model, folder, backbone=backbone, image_size=image_size, device=device)
    jobs = Jobs(open_model) if settings.teach else None
    repository = repository_of(jobs.model if jobs else open_model())
    exporter, compiler = Exporter(repository), Compiler(repository, serving=True)
    if jobs:
        require_experts(repository.method_type().name, "teach")
        repository.check()
    else:
        repository.read()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        if jobs:
            jobs.stop()
        exporter.clear()
        compiler.close()

    app = FastAPI(
        title="budwood",
        version=version("budwood"),
        description=f"An upload may have up to {settings.upload_bytes:,} bytes.",
        lifespan=lifespan,
        docs_url=None,  # FastAPI's own pages fetch their scripts from elsewhere.
        redoc_url=None,
    )
    explain_refusals(app)
    describe_fields(app)
    questions = Places(settings.queue, settings.upload_bytes)
    lessons = Places(LESSONS_ARRIVING, settings.lesson_bytes)
    app.include_router(reading_routes(repository, settings, questions, Batcher(compiler.quickest)))
    app.include_router(folder_routes(settings))
    if jobs:
        app.include_router(changing_routes(jobs, exporter))
    app.add_middleware(UploadLimits, lambda path: questions if path in QUESTIONS else lessons)
    app.add_middleware(Authorisation, settings)  # What is added later runs earlier.
    add_pages(app)
    return app
