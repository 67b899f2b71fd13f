"""A thread pool with a bounded queue."""

import asyncio
import contextvars
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from prometheus_client import Histogram

from timbre.services.errors import Overloaded

_CORE_TIMEOUT_SECONDS = 0.15


class BoundedThreadPool:
    """Raises `Overloaded` while `capacity` tasks are queued or running. Use it from the event loop only."""

    def __init__(self, executor: ThreadPoolExecutor, core_count: int, capacity: int, queue_latency: Histogram) -> None:
        self.queue_latency = queue_latency
        self._executor = executor
        self._core_semaphore = threading.Semaphore(core_count)
        self._core_acquired_at = 0.0
        self._remaining_capacity = capacity

    def check_capacity(self) -> None:
        if self._remaining_capacity <= 0:
            raise Overloaded

    @contextmanager
    def reserve_slot(self) -> Iterator[None]:
        self.check_capacity()
        with self._occupy_slot():
            yield

    async def run_task[**P, T](self, task: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        self.check_capacity()
        return await self.run_admitted_task(task, *args, **kwargs)

    async def run_admitted_task[**P, T](self, task: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run the next step of an admitted stream, even if the queue is full."""

        def run_timed_task() -> T:
            self.queue_latency.observe(time.perf_counter() - queued_at)
            return task(*args, **kwargs)

        queued_at = time.perf_counter()
        with self._occupy_slot():
            return await asyncio.wrap_future(self.submit_task(run_timed_task, contextvars.copy_context()))

    def submit_task[T](self, task: Callable[[], T], context: contextvars.Context) -> Future[T]:
        """Queue `task` in a slot that the caller holds.

        Threads that share a core slow each other, so a spare thread runs only after every core has been busy with one
        task for `_CORE_TIMEOUT_SECONDS`.
        """

        def run_with_core_semaphore() -> T:
            timeout_seconds = max(0, self._core_acquired_at + _CORE_TIMEOUT_SECONDS - time.monotonic())
            if has_core := self._core_semaphore.acquire(timeout=timeout_seconds):
                self._core_acquired_at = time.monotonic()
            try:
                return task()
            finally:
                if has_core:
                    self._core_semaphore.release()

        return self._executor.submit(context.run, run_with_core_semaphore)

    @contextmanager
    def _occupy_slot(self) -> Iterator[None]:
        self._remaining_capacity -= 1
        try:
            yield
        finally:
            self._remaining_capacity += 1
