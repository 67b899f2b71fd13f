"""Serving with several Gunicorn workers, which are forked after the model is loaded and share its memory."""

import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from gunicorn.app.base import BaseApplication
from gunicorn.arbiter import Arbiter
from gunicorn.glogging import Logger
from uvicorn_worker import UvicornWorker

from timbre.api.server import UVICORN_OPTIONS, format_address

_RESTART_DELAY_SECONDS = 0.5
_CLEANUP_SECONDS = 5  # for the lifespan's shutdown, before Gunicorn kills a worker

logger = logging.getLogger(__name__)


class _Worker(UvicornWorker):  # type: ignore[misc]
    CONFIG_KWARGS = UVICORN_OPTIONS

    def run(self) -> None:
        try:
            super().run()
        except SystemExit:  # a failed startup, as in a database outage; its exit status would stop the other workers
            time.sleep(_RESTART_DELAY_SECONDS)
            sys.exit(1)

    async def callback_notify(self) -> None:
        """Shut down if the arbiter has died. Uvicorn calls this once a second."""
        if os.getppid() != self.ppid:
            signal.raise_signal(signal.SIGTERM)


class _Arbiter(Arbiter):  # type: ignore[misc]
    SIGNALS = (signal.SIGINT, signal.SIGTERM)  # no reloading, re-execution or scaling by signal
    handle_int = Arbiter.handle_term  # Ctrl-C is graceful too


class _Logger(Logger):  # type: ignore[misc]
    def setup(self, cfg: object) -> None:
        """Send Gunicorn's and uvicorn's warnings to the service's log handler."""
        self.error_log.handlers = list(logging.root.handlers)
        self.error_log.setLevel(logging.WARNING)


class _Application(BaseApplication):  # type: ignore[misc]
    def __init__(self, app: FastAPI, options: dict[str, Any]) -> None:
        self._app, self._options = app, options
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)

    def load(self) -> FastAPI:
        return self._app


def run_gunicorn(
    app: FastAPI, listener: socket.socket, worker_count: int, data_directory: Path, on_listening: Callable[[], None]
) -> None:
    """Serve on the address of `listener`, which is closed. The arbiter and each worker leave by `SystemExit`."""

    def log_restart(_arbiter: Arbiter, worker: _Worker) -> None:
        if worker.age > worker_count:
            logger.error("A worker process exited. Starting another.")

    def report_listening(worker: _Worker) -> None:
        if worker.age == 1:
            on_listening()

    options = {
        "bind": format_address(*listener.getsockname()[:2]),
        "backlog": UVICORN_OPTIONS["backlog"],
        "reuse_port": sys.platform == "linux",  # only Linux balances connections over the workers' sockets
        "workers": worker_count,
        "worker_class": _Worker,
        "preload_app": True,
        "timeout": 0,  # a busy worker is never killed
        "graceful_timeout": UVICORN_OPTIONS["timeout_graceful_shutdown"] + _CLEANUP_SECONDS,
        "worker_tmp_dir": str(data_directory),
        "control_socket_disable": True,
        "logger_class": _Logger,
        "pre_fork": log_restart,
        "post_worker_init": report_listening,
    }
    listener.close()
    _Arbiter(_Application(app, options)).run()
