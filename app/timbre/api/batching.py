"""Combines the requests that are queued at the same time into one batch."""

import asyncio
import contextvars
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue

from timbre.api.thread_pool import BoundedThreadPool


class RequestBatcher[Request, Result]:
    """`batch_function` consumes any number of the queued requests, and returns a result or an error for each."""

    def __init__(
        self, pool: BoundedThreadPool, batch_function: Callable[[Iterator[Request]], Sequence[Result | Exception]]
    ) -> None:
        self._pool = pool
        self._batch_function = batch_function
        self._queue = SimpleQueue[tuple[Request, Future[Result], float]]()

    async def process_request(self, request: Request) -> Result:
        def run_until_dequeued() -> None:
            # Later requests have their own tasks, behind any other work that was submitted before them.
            while not (future.running() or future.done() or self._queue.empty()):
                self._process_batch()

        future = Future[Result]()
        with self._pool.reserve_slot():
            self._queue.put((request, future, time.perf_counter()))
            self._pool.submit_task(run_until_dequeued, contextvars.Context())  # a batch has no single request id
            return await asyncio.wrap_future(future)

    def _process_batch(self) -> None:
        futures: list[Future[Result]] = []

        def dequeue_requests() -> Iterator[Request]:
            with suppress(Empty):
                while True:
                    request, future, queued_at = self._queue.get_nowait()
                    if future.set_running_or_notify_cancel():
                        self._pool.queue_latency.observe(time.perf_counter() - queued_at)
                        futures.append(future)
                        yield request

        try:
            results = self._batch_function(dequeue_requests())
        except Exception as error:
            results = [error] * len(futures)
        for future, result in zip(futures, results, strict=True):
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)
