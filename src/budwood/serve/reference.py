"""What the OpenAPI schema, and so `/docs`, says beyond the routes' own signatures."""

from dataclasses import dataclass, replace
from typing import Any

from fastapi import FastAPI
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
    403: "The request names another host or origin, or came through a proxy with no token.",
    404: "No export has been made.",
    408: "The upload was too slow.",
    409: "Another job is running.",
    413: "The upload is over the size limit.",
    422: "An image cannot be read, or a field does not suit the model.",
    503: "The queue is full. Try again shortly.",
}
FIELDS = {
    "path": "The upload's file name.",
    "error": "The cause of a failure.",
    "notes": "Remarks for a person to read.",
    "task": "The expert that answered.",
    "revision": "The one that a job saved, if any, or that answers: 0 before the first lesson.",
    "checksum": "That revision's checksum, which `/undo` and `/redo` take.",
    "label": "The likeliest class, even if the image is `unknown`.",
    "score": "Its probability among the expert's classes, from 0 to 1.",
    "unknown": "Whether the image is unlike those that the model was taught.",
    "top": "The likeliest classes, best first.",
    "unknown_level": "About the share of taught images that look more familiar.",
    "anomaly": "How unlike the good parts it is. Above 1 is an alarm. Null with no good parts.",
    "accepted": "Whether a promise of precision covers this answer. Null until `/calibrate`.",
    "stale": "Whether the model has changed since the promise, which then accepts nothing.",
    "heatmap": "From `/explain`, the image under its heat map, as a data URL.",
    "shows": "What the heat stands for.",
    "nearest": "The kept pictures that are most like the image.",
    "status": "`stale` while the current revision cannot be loaded.",
    "fault": "Why it is stale.",
    "busy": "Whether the queue is full.",
    "redo": "Once the first lesson is undone, its checksum. Later ones are in `/info`.",
    "can_explain": "Whether `/explain` works with this model's backbone.",
    "teach": "Whether the server was started with --teach.",
    "needs_token": "Whether it was started with a token.",
    "upload_bytes": "The largest request about one image.",
    "lesson_bytes": "The largest request with many.",
    "number": "Give it to `GET /job`.",
    "kind": "The route that started it.",
    "state": "The outcome. A `failed` job has an `error`, and has changed nothing.",
    "stage": "What it is doing, in words that may change.",
    "done": "Steps of this stage that are finished.",
    "total": "Steps in this stage, if that is known.",
    "update": "The result of a lesson or `/adapt`: the record of `learn --json`.",
    "conflicts": "Uploads that are left out, as one image has several labels.",
    "needs_force": "Whether a lesson failed only for what it would drop, which `force` allows.",
    "withdrawal": "The result of `/withdraw`.",
    "suggestions": "The result of `/suggest`.",
    "suspects": "The result of `/audit`.",
    "accuracy": "The result of `/evaluate`: the share of the `judged` that is right.",
    "judged": "The images whose labels `/audit` or `/evaluate` could judge.",
    "unjudged": "Those that it could not: they have no others to go by, or no learned class.",
    "calibration": "The result of `/calibrate`.",
}
DESCRIBED = ("Prediction", "Explained", "Health", "Job")  # The rest are the commands' JSON.
POLLING = "Poll `GET /job?number=N` until its `state` is not `running`."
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
    if status == 202:
        described[status]["description"] = POLLING
    return described


def describe_fields(app: FastAPI) -> None:
    """The records are plain dataclasses, whose fields carry no description."""
    plain = app.openapi

    def described() -> dict[str, Any]:
        schema = plain()
        for name, record in schema["components"]["schemas"].items():
            for key, field in record["properties"].items() if name in DESCRIBED else ():
                field["description"] = FIELDS.get(key, "")
        return schema

    app.openapi = described  # type: ignore[method-assign]
