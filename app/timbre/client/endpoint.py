"""The address and credentials of a service."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import httpx

from timbre.client.errors import TransportError
from timbre.errors import InvalidRequest

CONNECT_TIMEOUT_SECONDS = 10
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class Endpoint:
    url: httpx.URL
    headers: dict[str, str] = field(repr=False)
    timeout_seconds: float

    @classmethod
    def from_url(cls, url: str, api_key: str, timeout_seconds: float) -> Endpoint:
        try:
            parsed_url = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL as error:
            raise InvalidRequest(f"{url!r} is not a valid URL: {error}.") from None
        if parsed_url.scheme not in ("http", "https") or not parsed_url.host:
            raise InvalidRequest(f"{url!r} is not a valid URL: it needs a host and the scheme http or https.")
        api_key = api_key.strip()
        if not (api_key and api_key.isascii() and api_key.isprintable()):
            raise InvalidRequest("The API key is empty or contains characters other than printable ASCII.")
        return cls(parsed_url.copy_with(userinfo=b""), {"Authorization": f"Bearer {api_key}"}, timeout_seconds)

    @property
    def allows_proxy(self) -> bool:
        """False for a loopback host, so that its key and audio never pass through a proxy."""
        return self.url.host not in _LOOPBACK_HOSTS

    def build_http_options(self) -> dict[str, Any]:
        return {
            "base_url": self.url,
            "headers": self.headers,
            "timeout": httpx.Timeout(self.timeout_seconds, connect=CONNECT_TIMEOUT_SECONDS),
            "trust_env": self.allows_proxy,
        }

    @contextmanager
    def translate_errors(self, *error_classes: type[Exception]) -> Iterator[None]:
        """Raise `TransportError` for each of `error_classes`."""
        try:
            yield
        except error_classes as error:
            raise TransportError(
                f"No response from {self.url} ({str(error) or type(error).__name__}).",
                may_have_arrived=not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout),
            ) from error
