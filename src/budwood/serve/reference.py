"""What the OpenAPI schema, and so `/docs`, says beyond the routes' own signatures."""

from dataclasses import dataclass, replace
from typing import Any

from fastapi.security import HTTPBearer

from budwood.results import Candidate, Prediction
from budwood.serve.explaining import Explained, KeptPicture

# It only describes the header. `Authorisation` checks it, before any upload is read.
TOKEN = HTTPBearer(
    scheme_name="token",
    description="`Bearer TOKEN`, required if the server was started with a token.",
    auto_error=False,
)
MEANINGS = {
    401: "The token is missing or wrong.",
    403: "The request came from another origin, or names another host.",
    404: "No export has been made.",
    408: "The upload was too slow.",
    409: "Another job is running.",
    413: "The upload is over the size limit.",
    422: "An image cannot be read, or a field does not suit the model.",
    503: "The queue is full. Try again shortly.",
}
UPLOAD_REFUSALS = (408, 413, 422, 503)

SAMPLE_PREDICTION = Prediction(
    path="photo.jpg",
    label="wren",
    score=0.93,
    task="birds",
    unknown=False,
    top=[Candidate("wren", 0.93), Candidate("robin", 0.07)],
)
SAMPLE_WHY = Explained(
    **vars(replace(SAMPLE_PREDICTION, heatmap="data:image/webp;base64,…")),
    shows="label",
    nearest=[KeptPicture("wren", 0.81, "data:image/webp;base64,…")],
)


@dataclass(frozen=True)
class Refusal:
    error: str


def responses(*refusals: int, sample: object = None, status: int = 200) -> dict[int | str, Any]:
    """`sample` is the answer's own record, so that it cannot fall behind its fields."""
    described: dict[int | str, Any] = {
        each: {"model": Refusal, "description": MEANINGS[each]} for each in sorted(refusals)
    }
    if sample is not None:
        described[status] = {"content": {"application/json": {"example": sample}}}
    return described
