"""Bounds the uploads to one path, in number, size and patience, before any is parsed."""

import asyncio
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from budwood.serve.refusals import refusal

SECONDS_OF_SILENCE = 30  # Or a client that hangs would keep its place for good.


@dataclass
class Gate:
    app: ASGIApp
    path: str
    most_bytes: int
    most_requests: int
    inside: int = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] != self.path:
            await self.app(scope, receive, send)
        elif int(Headers(scope=scope).get("content-length", 0)) > self.most_bytes:
            await refusal(413, self._too_large())(scope, receive, send)
        elif self.inside >= self.most_requests:
            busy = f"The server is busy: its queue of {self.most_requests:,} is full."
            await refusal(503, busy, {"Retry-After": "1"})(scope, receive, send)
        else:
            self.inside += 1
            try:
                await self.app(scope, self._metered(receive), send)
            finally:
                self.inside -= 1

    def _metered(self, receive: Receive) -> Receive:
        """A chunked upload declares no length, so bytes are counted as they come."""
        received = 0

        async def metered() -> Message:
            nonlocal received
            try:
                async with asyncio.timeout(SECONDS_OF_SILENCE):
                    message = await receive()
            except TimeoutError:
                stalled = f"The upload stalled for {SECONDS_OF_SILENCE} seconds."
                raise HTTPException(408, stalled, {"Connection": "close"}) from None
            received += len(message.get("body", b""))
            if received > self.most_bytes:
                raise HTTPException(413, self._too_large())
            return message

        return metered

    def _too_large(self) -> str:
        return f"The upload is over the limit of {self.most_bytes:,} bytes. --max-upload sets it."
