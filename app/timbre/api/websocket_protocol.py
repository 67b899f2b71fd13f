"""Uvicorn's WebSocket protocol with bounded buffers and a graceful shutdown."""

from typing import Any

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame

# Keys of the ASGI scope's state.
ADMITTED = "is_admitted"  # set by the route once it has checked the key and reserved memory for a message
INTERRUPTED = "is_interrupted"  # set by the protocol when the drain timeout expires

_DRAIN_TIMEOUT_SECONDS = 20
_MAX_UNRESERVED_BYTES = 16_000
_MAX_FRAGMENT_COUNT = 1024


class BoundedWebSocketProtocol(WebSocketsSansIOProtocol):
    """Parses at most `_MAX_UNRESERVED_BYTES` until the route admits the stream.

    A client may send audio before its key has been checked, so more input pauses reading and is not an error.
    """

    _unparsed_data = b""
    _parsed_byte_count = 0
    _has_message = False
    _is_discarding = False

    def data_received(self, data: bytes) -> None:
        if not self.handshake_initiated:
            super().data_received(data)
        elif not self._is_discarding:
            self._unparsed_data += data
            self._parse_data()

    async def receive(self) -> Any:
        if self._unparsed_data and self.scope["state"].get(ADMITTED):
            self._resume_parsing()
        return await super().receive()

    async def send(self, message: Any) -> None:
        await super().send(message)
        if message["type"] == "websocket.close":
            self._resume_parsing()

    def shutdown(self) -> None:
        """Let an open stream finish, where uvicorn would close it at once."""
        if self.handshake_initiated and not self.close_sent:
            self.loop.call_later(_DRAIN_TIMEOUT_SECONDS, self._interrupt_stream)
        else:
            super().shutdown()

    def send_receive_event_to_app(self) -> None:
        self._has_message = True
        super().send_receive_event_to_app()

    def handle_cont(self, event: Frame) -> None:
        if len(self.frames) >= _MAX_FRAGMENT_COUNT:  # the message size limit ignores each fragment's overhead
            self.frames = [b"".join(self.frames)]
        super().handle_cont(event)

    def handle_ping(self) -> None:
        if self.writable.is_set():
            super().handle_ping()
        else:  # the client does not read, so its pongs would accumulate
            self.conn.data_to_send()

    def _parse_data(self) -> None:
        is_limited = not (self.close_sent or self.scope["state"].get(ADMITTED))
        byte_count = _MAX_UNRESERVED_BYTES - self._parsed_byte_count if is_limited else len(self._unparsed_data)
        data, self._unparsed_data = self._unparsed_data[:byte_count], self._unparsed_data[byte_count:]
        self._parsed_byte_count += len(data)
        if data:
            super().data_received(data)
        if self.transport.is_closing():
            return
        if self._unparsed_data:
            self.transport.pause_reading()
            if not self._has_message and "authorization" not in self.request.headers:  # too long for a key message
                self._enqueue_empty_frame()
        elif self.close_sent and len(self.conn.reader.buffer) + sum(map(len, self.frames)) > _MAX_UNRESERVED_BYTES:
            self._discard_input()

    def _resume_parsing(self) -> None:
        if not self.transport.is_closing():
            if not self.read_paused:
                self.transport.resume_reading()
            self._parse_data()

    def _discard_input(self) -> None:
        """Half-close the connection: a full close with unread input would reset it and could lose the last message."""
        self._is_discarding = True
        self.conn.reader.discard()
        self.frames = []
        self.transport.write_eof()

    def _interrupt_stream(self) -> None:
        self.scope["state"][INTERRUPTED] = True
        self._enqueue_empty_frame()

    def _enqueue_empty_frame(self) -> None:
        self.queue.put_nowait({"type": "websocket.receive", "bytes": b""})
