"""The socket, and uvicorn on it."""

import socket

import uvicorn
from fastapi import FastAPI

from budwood.errors import BudwoodError
from budwood.wording import cause

SECONDS_TO_FINISH = 10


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
        app, log_level="warning", ws="none", timeout_graceful_shutdown=SECONDS_TO_FINISH
    )
    return uvicorn.Server(config)
