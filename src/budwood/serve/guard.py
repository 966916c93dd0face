"""Who may change the model. It is settled from the headers, before any upload is read."""

import re
from dataclasses import dataclass
from secrets import compare_digest

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from budwood.serve.refusals import refusal
from budwood.serve.settings import Settings

HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:\[\]]+))(?::\d+)?")


@dataclass
class Guard:
    """Guards all but what is known to be harmless, so that a new route cannot be left open."""

    app: ASGIApp
    settings: Settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_harmless = (
            scope["type"] != "http"
            or scope["method"] in ("GET", "HEAD")
            or scope["path"] == "/predict"
        )
        objection = None if is_harmless else self._objection(Headers(scope=scope))
        await (objection or self.app)(scope, receive, send)

    def _objection(self, headers: Headers) -> Response | None:
        host = headers.get("host", "").lower()
        parts = HOST.fullmatch(host)
        if not parts or not self.settings.answers_to(parts[1] or parts[2]):
            advice = "If that name is this server's, give it with --allow-host."
            return refusal(403, f"The model cannot be changed through the host '{host}'. {advice}")
        # A browser names the page behind every POST. Other clients name none.
        if headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return refusal(403, "The model cannot be changed from a page of another origin.")
        if self.settings.token and not _bears(headers, self.settings.token):
            needed = "A change needs the server's token, as 'Authorization: Bearer TOKEN'."
            return refusal(401, needed, {"WWW-Authenticate": "Bearer"})
        return None


def _bears(headers: Headers, token: str) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and compare_digest(given.encode(), token.encode())
