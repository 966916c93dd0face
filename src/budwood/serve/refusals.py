"""Every refusal is JSON with the cause in `error`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from budwood.errors import BudwoodError

MEANINGS = {
    401: "The token is missing or wrong.",
    403: "The request came from another origin, or names another host.",
    409: "Another job is running.",
    413: "The upload is over the size limit.",
    422: "An image cannot be read, or an option does not suit the model.",
    503: "The queue is full. Try again shortly.",
}


@dataclass(frozen=True)
class Refusal:
    error: str


def refusal(status: int, error: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"error": error}, status, headers)


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Refusal, "description": MEANINGS[status]} for status in statuses}


def explain_refusals(app: FastAPI) -> None:
    @app.exception_handler(HTTPException)
    async def from_http(request: Request, error: HTTPException) -> JSONResponse:
        return refusal(error.status_code, error.detail, error.headers)

    @app.exception_handler(BudwoodError)
    async def from_budwood(request: Request, error: BudwoodError) -> JSONResponse:
        return refusal(422, str(error))

    @app.exception_handler(RequestValidationError)
    async def from_validation(request: Request, error: RequestValidationError) -> JSONResponse:
        faults = (f"{'.'.join(map(str, f['loc']))}: {f['msg']}" for f in error.errors())
        return refusal(422, "; ".join(faults))
