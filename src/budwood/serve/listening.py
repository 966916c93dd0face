"""The socket, and uvicorn on it."""

import asyncio
import socket

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.h11_impl import H11Protocol

from budwood.errors import BudwoodError
from budwood.wording import cause

SECONDS_TO_FINISH = 10
SECONDS_FOR_HEADERS = 30


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # The second is for a name that cannot be encoded.
        raise BudwoodError(f"Cannot listen on {host}, port {port}: {cause(error)}.") from error
    # asyncio sets this only on sockets of its own making. Without it an answer waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server_for(app: FastAPI) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        http=HeaderDeadline,
        ws="none",
        log_level="warning",
        timeout_graceful_shutdown=SECONDS_TO_FINISH,
    )
    return uvicorn.Server(config)


class HeaderDeadline(H11Protocol):
    """Closes a connection that never gets to its next request. uvicorn would wait for ever."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expect_a_request()

    def on_response_complete(self) -> None:
        self._header_timer.cancel()
        self._expect_a_request()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._header_timer.cancel()
        super().connection_lost(exc)

    def _expect_a_request(self) -> None:
        self._header_timer = self.loop.call_later(SECONDS_FOR_HEADERS, self._close_if_idle)

    def _close_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()
