"""Puts the routes, their limits and their guard together."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version

from fastapi import FastAPI

from budwood.model import Model, repository_of
from budwood.serve.changing import changing_routes
from budwood.serve.gate import Gate
from budwood.serve.guard import Guard
from budwood.serve.jobs import Teacher
from budwood.serve.pages import add_pages
from budwood.serve.reading import reading_routes
from budwood.serve.refusals import explain_refusals
from budwood.serve.settings import Settings

LESSONS_ARRIVING = 2


def create_app(
    folder: str | os.PathLike[str],
    settings: Settings,
    device: str | None,
    backbone: str | None = None,
) -> FastAPI:
    """Loads the model now, so that a missing or damaged one is refused before anything listens."""
    open_model = partial(Model, folder, backbone=backbone, device=device)
    teacher = Teacher(open_model) if settings.teach else None
    repository = repository_of(teacher.model if teacher else open_model())

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        if teacher:
            teacher.stop()

    app = FastAPI(
        title="budwood",
        version=version("budwood"),
        description=f"An upload may have up to {settings.upload_bytes:,} bytes.",
        lifespan=lifespan,
        docs_url=None,  # FastAPI's own pages fetch their scripts from elsewhere.
        redoc_url=None,
    )
    explain_refusals(app)
    app.include_router(reading_routes(repository, settings))
    app.add_middleware(Gate, "/predict", settings.upload_bytes, settings.queue)
    if teacher:
        app.include_router(changing_routes(repository, teacher))
        app.add_middleware(Gate, "/teach", settings.lesson_bytes, LESSONS_ARRIVING)
        app.add_middleware(Guard, settings)  # What is added later runs earlier.
    add_pages(app)
    return app
