"""Upload limits: how many may be under way, how large and how slow, before any is parsed."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass, field

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from budwood.serve.refusals import refusal

SLOWEST_BYTES_A_SECOND = 16_000
SECONDS_BEHIND = 30  # How far an upload may fall behind that pace,
SECONDS_BEHIND_WHEN_FULL = 2  # and how far when another wants its place.


class Upload:
    """A body on its way in. Its bytes buy it time, so its size bounds its whole time."""

    def __init__(self, receive: Receive, most_bytes: int) -> None:
        self._receive, self._most_bytes, self._bytes = receive, most_bytes, 0
        self._now = asyncio.get_running_loop().time
        self._paid_until = self._now()
        self._wait: asyncio.Timeout | None = None

    def seconds_behind(self) -> float:
        return self._now() - self._paid_until if self._wait else 0

    def give_way(self) -> None:
        self._paid_until = -math.inf
        if self._wait and not self._wait.expired():
            self._wait.reschedule(self._now())

    async def receive(self) -> Message:
        try:
            async with asyncio.timeout_at(self._paid_until + SECONDS_BEHIND) as self._wait:
                message = await self._receive()
        except TimeoutError:
            slow = f"The upload was slower than {SLOWEST_BYTES_A_SECOND:,} bytes a second."
            raise HTTPException(408, slow, {"Connection": "close"}) from None
        finally:
            self._wait = None
        size = len(message.get("body", b""))
        # Time cannot be saved up, or a burst would pay for a long silence.
        self._paid_until = min(self._now(), self._paid_until + size / SLOWEST_BYTES_A_SECOND)
        self._bytes += size  # A chunked upload declares no length.
        if self._bytes > self._most_bytes:
            raise HTTPException(413, _too_large(self._most_bytes))
        return message


@dataclass
class Places:
    """Room for so many requests, from their first byte to their answer."""

    count: int
    most_bytes: int  # of each
    taken: set[Upload] = field(default_factory=set)

    @property
    def are_full(self) -> bool:
        return len(self.taken) >= self.count

    def admit(self, upload: Upload) -> bool:
        if self.are_full:
            slowest = max(self.taken, key=Upload.seconds_behind)
            if slowest.seconds_behind() <= SECONDS_BEHIND_WHEN_FULL:
                return False
            slowest.give_way()
            self.taken.remove(slowest)
        self.taken.add(upload)
        return True


@dataclass
class UploadLimits:
    """Every request with a body needs a place, so that a new route cannot be left unbounded."""

    app: ASGIApp
    places_for: Callable[[str], Places]  # a path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope) if scope["type"] == "http" else Headers()
        length = int(headers.get("content-length", 0))
        if not length and "transfer-encoding" not in headers:
            return await self.app(scope, receive, send)
        places = self.places_for(scope["path"])
        if length > places.most_bytes:
            return await refusal(413, _too_large(places.most_bytes))(scope, receive, send)
        if not places.admit(upload := Upload(receive, places.most_bytes)):
            busy = f"The server is busy: its queue of {places.count:,} is full."
            return await refusal(503, busy, {"Retry-After": "1"})(scope, receive, send)
        try:
            return await self.app(scope, upload.receive, send)
        finally:
            places.taken.discard(upload)


def _too_large(most_bytes: int) -> str:
    return f"The upload is over the limit of {most_bytes:,} bytes. --max-upload sets it."
