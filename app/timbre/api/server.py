"""The listening socket, the uvicorn options, and serving in a single process."""

import signal
import socket
from typing import Any

import uvicorn
from fastapi import FastAPI

from timbre.api.http_protocol import HeaderLimitProtocol
from timbre.api.limits import MAX_MESSAGE_BYTES
from timbre.api.websocket_protocol import BoundedWebSocketProtocol
from timbre.errors import TimbreError

UVICORN_OPTIONS: dict[str, Any] = {
    "http": HeaderLimitProtocol,
    "ws": BoundedWebSocketProtocol,
    "lifespan": "on",
    "log_config": None,
    "access_log": False,
    "server_header": False,
    "proxy_headers": False,
    "backlog": 2048,
    # A proxy must close an idle connection first, or it can send a request on one that is closing. Caddy waits 120 s.
    "timeout_keep_alive": 130,
    "timeout_graceful_shutdown": 60,
    "ws_max_size": MAX_MESSAGE_BYTES,
    "ws_per_message_deflate": False,  # one socket read could inflate to hundreds of messages of the maximum size
}


class CannotListen(TimbreError):
    code = "cannot_listen"


def open_listener(host: str, port: int) -> socket.socket:
    """Bind without SO_REUSEPORT, so that a port that another server uses is an error."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=UVICORN_OPTIONS["backlog"])
    except OSError as error:
        raise CannotListen(f"Cannot listen: {error.strerror}. Choose another --port or --host.") from None


def format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def run_uvicorn(app: FastAPI, listener: socket.socket) -> None:
    """Return after SIGTERM or SIGINT, once the requests and streams in progress have finished."""
    server = uvicorn.Server(uvicorn.Config(app, **UVICORN_OPTIONS))
    for signal_number in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises it again on exit, with this handler restored
        signal.signal(signal_number, server.handle_exit)
    server.run([listener])
