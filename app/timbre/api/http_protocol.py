"""Uvicorn's HTTP/1.1 protocol with header limits, read timeouts and support for declined upgrades."""

import asyncio

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_READ_TIMEOUT_SECONDS = 20  # for the headers, and for the remaining body of a request that already has its response
_MAX_HEADER_BYTES = 64_000


class HeaderLimitProtocol(HttpToolsProtocol):
    """Bounds the size of the headers, and the time for which a connection is open with no request being handled.

    It also reads the body of a request that offers an upgrade other than WebSocket, such as `Upgrade: h2c`. httptools
    skips that body, so the request is parsed again without its Upgrade header (RFC 9110, section 7.8).
    """

    _close_timer: asyncio.TimerHandle | None = None
    _header_bytes: int | None = None  # None unless the headers are incomplete
    _is_request_incomplete = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._set_timeout(_READ_TIMEOUT_SECONDS)

    def connection_lost(self, exc: Exception | None) -> None:
        self._set_timeout(None)
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        if self._header_bytes is not None:
            if self._header_bytes > _MAX_HEADER_BYTES:
                self.send_400_response("The headers are too large.")
                return
            self._header_bytes += len(data)
        self._unset_keepalive_if_required()
        while data and not self.transport.is_closing():
            data = self._parse_data(data)

    def on_message_begin(self) -> None:
        self._header_bytes, self._is_request_incomplete = 0, True
        if self.cycle and self.cycle.response_complete:
            self._set_timeout(_READ_TIMEOUT_SECONDS)
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        self._set_timeout(None)
        if not self.parser.should_upgrade() or self._should_upgrade():
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        self._is_request_incomplete = False
        if self.cycle.response_complete:
            self._set_timeout(self.timeout_keep_alive)
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if not self.pipeline and not self.transport.is_closing():
            self._set_timeout(_READ_TIMEOUT_SECONDS if self._is_request_incomplete else self.timeout_keep_alive)
        super().on_response_complete()

    def _parse_data(self, data: bytes | memoryview) -> bytes:
        """Return the bytes that must be parsed again after a declined upgrade."""
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            self.send_400_response("Invalid HTTP request received.")
        except httptools.HttpParserUpgrade as upgrade:
            if self._should_upgrade():
                self.handle_websocket_upgrade()
            elif self.parser.get_method() == b"CONNECT":
                self.send_400_response("The CONNECT method is not supported.")
            else:
                return self._decline_upgrade() + data[upgrade.args[0] :]
        return b""

    def _decline_upgrade(self) -> bytes:
        """Reset the parser. Return the request line and the headers, without Upgrade."""
        request_line = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        header_lines = [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn configures its parser
        return b"\r\n".join([request_line, *header_lines, b"", b""])

    def _set_timeout(self, timeout_seconds: float | None) -> None:
        if self._close_timer:
            self._close_timer.cancel()
        self._close_timer = self.loop.call_later(timeout_seconds, self.transport.close) if timeout_seconds else None
