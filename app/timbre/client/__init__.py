"""The Python client of a running service. Importing it loads no numerical library.

    with timbre.Client("http://127.0.0.1:8000", api_key) as client:
        client.enroll_speaker("alice", "enroll.wav")
        result = client.verify_speaker("alice", "probe.wav")

Results are the dataclasses of `timbre.results`. Every error is a `timbre.TimbreError`.
"""

from timbre.client.clients import AsyncClient, Client
from timbre.client.errors import (
    ApiError,
    AuthenticationError,
    BadRequestError,
    ConflictError,
    InvalidAudioError,
    NotFoundError,
    PermissionDeniedError,
    RateLimitError,
    ServerError,
    TransportError,
)
from timbre.client.request import AudioOptions, FileInput

__all__ = [
    "ApiError",
    "AsyncClient",
    "AudioOptions",
    "AuthenticationError",
    "BadRequestError",
    "Client",
    "ConflictError",
    "FileInput",
    "InvalidAudioError",
    "NotFoundError",
    "PermissionDeniedError",
    "RateLimitError",
    "ServerError",
    "TransportError",
]
