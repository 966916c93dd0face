"""Who may ask the model, see inside it or change it. Headers settle it before a body is read."""

import re
from dataclasses import dataclass
from secrets import compare_digest

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from budwood.serve.refusals import refusal
from budwood.serve.settings import Settings, is_loopback

HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:\[\]]+))(?::\d+)?")
PROXY_HEADER = re.compile(r"via|.*(forwarded|(real|client|connecting)-ip).*")
PUBLIC = re.compile(r"/(docs|openapi\.json|health|static/[^/]+)?")  # They name nothing of a model.
QUESTIONS = ("/predict", "/explain", "/folder")  # They are about what is sent, and need no token.


@dataclass
class Authorisation:
    """A route is the owner's unless it is listed above, so a new one cannot be left open."""

    app: ASGIApp
    settings: Settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refused = self._refusal(Request(scope)) if scope["type"] == "http" else None
        await (refused or self.app)(scope, receive, send)

    def _refusal(self, request: Request) -> Response | None:
        if PUBLIC.fullmatch(path := request.scope["path"]):
            return None
        if path not in QUESTIONS:
            return objection(request, self.settings)
        # Only a browser can be misled about a name, and it gives its page's origin in every POST.
        is_remote_program = not is_loopback(self.settings.host) and "origin" not in request.headers
        return None if is_remote_program else _strange_host(request, self.settings)


def may_see_kept_pictures(request: Request, settings: Settings) -> bool:
    """They are the owner's own, so a server that others can reach shows them only for a token."""
    is_local = not settings.is_exposed and not _is_forwarded(request)
    return (is_local or bool(settings.token)) and not objection(request, settings)


def objection(request: Request, settings: Settings) -> Response | None:
    if refused := _strange_host(request, settings):
        return refused
    host = request.headers["host"].lower()
    if request.headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
        advice = "A proxy must pass the Host header on."
        return refusal(403, f"This server takes no orders from a page of another origin. {advice}")
    if settings.token:
        return _wrong_token(request, settings.token)
    if settings.teach and _is_forwarded(request):
        advice = "Start the server with BUDWOOD_TOKEN set to a long secret."
        return refusal(403, f"Behind a proxy, --teach needs a token. {advice}")
    return None


def _strange_host(request: Request, settings: Settings) -> Response | None:
    parts = HOST.fullmatch(host := request.headers.get("host", "").lower())
    if parts and settings.answers_to(parts[1] or parts[2]):
        return None
    advice = "If that name is this server's, give it with --allow-host."
    return refusal(403, f"This server does not answer to the host '{host}'. {advice}")


def _is_forwarded(request: Request) -> bool:
    """A bare `proxy_pass` of nginx adds no header, but long spoke HTTP/1.0, as no browser does."""
    is_old = request.scope["http_version"] == "1.0"
    return is_old or any(PROXY_HEADER.fullmatch(name) for name in request.headers)


def _wrong_token(request: Request, token: str) -> Response | None:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not given:
        missing = "This needs the server's token, as 'Authorization: Bearer TOKEN'."
        return refusal(401, missing, {"WWW-Authenticate": "Bearer"})
    if not compare_digest(given.encode(), token.encode()):
        wrong = "That token is wrong: it is not the one that the server was started with."
        return refusal(401, wrong, {"WWW-Authenticate": 'Bearer error="invalid_token"'})
    return None
