"""Logging to stderr: one JSON object per line, or plain text in a terminal. Each record has its request id."""

import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime

current_request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            "process": record.process,
            "request_id": current_request_id.get(),
            **getattr(record, "fields", {}),
            "traceback": record.exc_info and self.formatException(record.exc_info),
        }
        return json.dumps({name: value for name, value in fields.items() if value is not None})


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = {**getattr(record, "fields", {}), "request_id": current_request_id.get()}
        pairs = (f"{name}={value}" for name, value in fields.items() if value is not None)
        return " ".join([self.formatTime(record, "%H:%M:%S"), record.message, *pairs])


def configure_logging() -> None:
    """Log Timbre at INFO and libraries at WARNING, because their lower levels include URLs and headers."""
    handler = logging.StreamHandler()
    handler.setFormatter(_TextFormatter() if handler.stream.isatty() else _JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("timbre").setLevel(logging.INFO)
    logging.captureWarnings(True)
