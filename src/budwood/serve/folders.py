"""What the commands would make of a folder that is dropped on the page. It is the page's route."""

from fastapi import APIRouter, Request
from pydantic import Base64Bytes, BaseModel

from budwood.data import label_paths
from budwood.serve.authorisation import objection
from budwood.serve.forms import Name
from budwood.serve.settings import Settings


class Drop(BaseModel, extra="forbid"):
    paths: list[str]
    into: Name | None = None  # the class that it fell on
    contents: dict[str, Base64Bytes] = {}  # of the files that may hold labels


def folder_routes(settings: Settings) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.post("/folder")
    def folder(request: Request, drop: Drop) -> dict[str, object]:
        may_teach = settings.teach and not objection(request, settings)
        contents = drop.contents if may_teach else None  # A stranger's tables are never parsed.
        labels, notes = label_paths(drop.paths, into=drop.into, contents=contents)
        # The first note says where the labels came from, which the page's classes show.
        return {"labels": labels, "notes": notes if drop.into else notes[1:]}

    return router
