"""Who may change the model or see inside it. The headers settle it, before any upload is read."""

import re
from dataclasses import dataclass
from secrets import compare_digest

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from budwood.serve.refusals import refusal
from budwood.serve.settings import Settings

HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:\[\]]+))(?::\d+)?")
QUESTIONS = ("/predict", "/explain")  # Each is about one image, and anyone may ask.


def is_open(method: str, path: str) -> bool:
    """A new route that changes the model cannot be left open. An export is the model itself."""
    return path in QUESTIONS or (method in ("GET", "HEAD") and path != "/export")


@dataclass
class Authorisation:
    app: ASGIApp
    settings: Settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_checked = scope["type"] == "http" and not is_open(scope["method"], scope["path"])
        refused = objection(Headers(scope=scope), self.settings) if is_checked else None
        await (refused or self.app)(scope, receive, send)


def may_see_kept_pictures(headers: Headers, settings: Settings) -> bool:
    """They are the owner's own, so a server that others can reach shows them only for a token."""
    return (bool(settings.token) or not settings.is_exposed) and not objection(headers, settings)


def objection(headers: Headers, settings: Settings) -> Response | None:
    host = headers.get("host", "").lower()
    parts = HOST.fullmatch(host)
    if not parts or not settings.answers_to(parts[1] or parts[2]):
        advice = "If that name is this server's, give it with --allow-host."
        return refusal(403, f"The model cannot be changed through the host '{host}'. {advice}")
    # A browser names the page behind every POST. Other clients name none.
    if headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
        advice = "A proxy must pass the Host header on."
        return refusal(403, f"The model cannot be changed from a page of another origin. {advice}")
    if not settings.token:
        return None
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not given:
        missing = "A change needs the server's token, as 'Authorization: Bearer TOKEN'."
        return refusal(401, missing, {"WWW-Authenticate": "Bearer"})
    if not compare_digest(given.encode(), settings.token.encode()):
        wrong = "That token is wrong: it is not the one that the server was started with."
        return refusal(401, wrong, {"WWW-Authenticate": 'Bearer error="invalid_token"'})
    return None
