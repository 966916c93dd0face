"""Every refusal is JSON with the cause in `error`."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from budwood.errors import BudwoodError


class UnreadableImages(BudwoodError):  # noqa: N818
    def __init__(self, names: list[str], causes: dict[int, str]) -> None:
        """`causes` goes by position, since uploads may share a name."""
        self.faults = [{"index": i, "path": names[i], "error": why} for i, why in causes.items()]
        lines = (f"{names[i]}: {why}" for i, why in causes.items())
        super().__init__("\n".join(["Nothing was done. These cannot be read:", *lines]))


def refusal(status: int, error: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"error": error}, status, headers)


def explain_refusals(app: FastAPI) -> None:
    @app.exception_handler(HTTPException)
    async def from_http(request: Request, error: HTTPException) -> JSONResponse:
        return refusal(error.status_code, error.detail, error.headers)

    @app.exception_handler(BudwoodError)
    async def from_budwood(request: Request, error: BudwoodError) -> JSONResponse:
        return refusal(422, str(error))

    @app.exception_handler(UnreadableImages)
    async def from_images(request: Request, error: UnreadableImages) -> JSONResponse:
        return JSONResponse({"error": str(error), "unreadable": error.faults}, 422)

    @app.exception_handler(RequestValidationError)
    async def from_validation(request: Request, error: RequestValidationError) -> JSONResponse:
        return refusal(422, " ".join(dict.fromkeys(map(_in_words, error.errors()))))


def _in_words(fault: Mapping[str, Any]) -> str:
    """pydantic's account of a field, without its own terms."""
    field = fault["loc"][:2][-1]
    if fault["type"] == "missing":
        return f"The field '{field}' is required."
    if fault["type"] == "extra_forbidden":
        return f"There is no field '{field}'."
    why = "it must be a file" if field == "file" else fault["msg"].removeprefix("Value error, ")
    return f"The field '{field}' will not do: {why[0].lower()}{why[1:]}."
