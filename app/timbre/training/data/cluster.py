"""Shards on Dask distributed. Workers store the shards, and Dask recomputes those lost with a failed worker."""

import operator
import os
import secrets
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import reduce
from importlib.metadata import version
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, override

import dask.config
from distributed import Client, Future, KilledWorker
from threadpoolctl import threadpool_limits

from timbre.errors import TimbreError
from timbre.training.data.shards import Shards
from timbre.training.data.stages import StageName, StageRunner
from timbre.training.progress import ProgressReporter

type _ShardHandle = Future[Any] | _OpaqueValue  # stored on a worker, or not yet submitted

_CONNECT_TIMEOUT_SECONDS = 15
_WORKER_TIMEOUT_SECONDS = 600
_POLL_INTERVAL_SECONDS = 5
_MAX_CHECKED_FILE_COUNT = 20
_MIN_PARTIAL_SUM_COUNT = 16
_DASK_CONFIG = {"distributed.admin.large-graph-warning-threshold": "8GB"}


class ClusterError(TimbreError):
    code = "cluster"


@contextmanager
def connect_cluster(address: str, corpus_paths: Sequence[Path], progress: ProgressReporter) -> Iterator[Cluster]:
    """`corpus_paths` are the absolute paths of the files that the workers will read."""
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"Cannot connect to a Dask scheduler at {address} ({error}). The expected form is tcp://HOST:PORT."
        ) from None
    try:
        with dask.config.set(_DASK_CONFIG):
            yield Cluster(client, corpus_paths[:: len(corpus_paths) // _MAX_CHECKED_FILE_COUNT + 1], progress)
    except KilledWorker:
        raise ClusterError("Several Dask workers crashed on the same shard. Increase their memory limit.") from None
    except (CancelledError, OSError) as error:
        if client.status == "running" and not isinstance(error, CancelledError):
            raise
        raise ClusterError(f"The connection to the Dask scheduler at {address} was lost.") from None
    finally:
        client.close()


class Cluster:
    def __init__(self, client: Client, checked_paths: Sequence[Path], progress: ProgressReporter) -> None:
        self.client = client
        self._checked_paths, self._progress = checked_paths, progress
        self._validated_workers: set[str] = set()

    def create_shards[T](self, values: Sequence[T], stages: StageRunner, /) -> Shards[T]:
        return _ClusterShards(self, [_OpaqueValue(value, 0) for value in values], stages.progress)

    def wait_for_worker_slots(self) -> list[str]:
        """Return each worker's address once per thread, after at least one worker has connected."""
        if not self.client.nthreads():
            self._progress.report_warning("Waiting for a Dask worker to connect.")
            try:
                self.client.wait_for_workers(1, _WORKER_TIMEOUT_SECONDS)
            except TimeoutError:
                raise ClusterError(f"The Dask scheduler has had no worker for {_WORKER_TIMEOUT_SECONDS} s.") from None
        thread_counts = self.client.nthreads()
        if new_workers := sorted(thread_counts.keys() - self._validated_workers):
            self._validate_workers(new_workers)
        return [worker for worker, thread_count in sorted(thread_counts.items()) for _ in range(thread_count)]

    def locate_shards(self, handles: Sequence[_ShardHandle]) -> list[str | None]:
        """Return the address of the worker that stores each shard, or None if no worker does."""
        futures = [handle for handle in handles if isinstance(handle, Future)]
        workers_by_key = self.client.who_has(futures) if futures else {}
        return [min(workers_by_key.get(getattr(handle, "key", None), ()), default=None) for handle in handles]

    def _validate_workers(self, workers: list[str]) -> None:
        """A worker without access to the corpus would skip its shards' files and degrade the model."""
        results = self.client.run(
            _initialize_worker, version("timbre"), self._checked_paths, workers=workers, on_error="return"
        )
        for worker, error in results.items():
            if isinstance(error, OSError):  # the worker has just disconnected
                continue
            if error is not None:
                raise ClusterError(f"The Dask worker {worker} cannot train: {error}")
            self._validated_workers.add(worker)


@dataclass(frozen=True)
class _ShardBatch:
    worker: str | None
    handles: list[_ShardHandle]


@dataclass(frozen=True)
class _ClusterShards[T](Shards[T]):
    cluster: Cluster
    handles: Sequence[_ShardHandle]
    progress: ProgressReporter

    @override
    def map_shards[U](self, name: StageName, function: Callable[..., U], *arguments: Any) -> Shards[U]:
        futures = list(self._run_tasks(name.label, _ShardTask(function, arguments)))
        return _ClusterShards(self.cluster, futures, self.progress)

    @override
    def iterate_results[U](self, label: str, function: Callable[..., U], *arguments: Any) -> Iterator[U]:
        return (future.result().value for future in self._run_tasks(label, _ShardTask(function, arguments)))

    @override
    def filter_shards(self, predicate: Callable[[T], bool]) -> Shards[T]:
        results = self.iterate_results("filtering shards", predicate)
        return replace(self, handles=[handle for handle, is_kept in zip(self.handles, results, strict=True) if is_kept])

    @override
    def sum_results[U](self, label: str, function: Callable[..., U], *arguments: Any) -> U:
        """Workers sum batches of shards before the transfer, since one result can be larger than its shard."""
        partial_sum_count = max(_MIN_PARTIAL_SUM_COUNT, 2 * len(self.cluster.wait_for_worker_slots()))
        batch_size = max(1, len(self.handles) // partial_sum_count)
        futures = self._run_tasks(label, _ShardTask(function, arguments), batch_size)
        return reduce(operator.add, (future.result().value for future in futures))

    def _run_tasks(self, label: str, task: _ShardTask, batch_size: int = 1) -> Iterator[Future[Any]]:
        """Yield futures in batch order. A slot gets one task at a time: work stealing would move queued shards."""
        client, worker_slots = self.cluster.client, self.cluster.wait_for_worker_slots()
        batches = self._build_batches(worker_slots, batch_size)
        self.progress.start_stage(label, len(batches))
        queues: dict[str | None, deque[int]] = defaultdict(deque)
        for index, batch in enumerate(batches):
            queues[batch.worker].append(index)
        # Submitted, so that the scheduler retains it. Scattered data would be lost with its worker.
        task_future = client.submit(_return_task, task, pure=False)
        completion_queue: SimpleQueue[Future[Any]] = SimpleQueue()
        running, completed = {}, {}

        def submit_next_batch(worker: str) -> None:
            if queue := queues[worker] or queues[None]:
                index = queue.popleft()
                options = {"key": task.generate_key(), "workers": [worker], "allow_other_workers": True}
                future = client.submit(_execute_task, task_future, *batches[index].handles, **options)
                running[future.key] = index, worker
                future.add_done_callback(completion_queue.put)

        for worker in worker_slots:
            submit_next_batch(worker)
        next_index = 0
        while running:
            try:
                future = completion_queue.get(timeout=_POLL_INTERVAL_SECONDS)
            except Empty:
                self.cluster.wait_for_worker_slots()  # Dask has no timeout for the loss of all workers
                continue
            if future.status in ("error", "cancelled"):
                future.result()
            index, worker = running.pop(future.key)
            completed[index] = future
            submit_next_batch(worker)
            self.progress.advance_stage()
            while next_index in completed:
                yield completed.pop(next_index)
                next_index += 1

    def _build_batches(self, worker_slots: list[str], batch_size: int) -> list[_ShardBatch]:
        batches = []
        open_batches: dict[str | None, _ShardBatch] = {}
        for handle, location in zip(self.handles, self.cluster.locate_shards(self.handles), strict=True):
            worker = location if location in worker_slots else None
            if worker is None or worker not in open_batches or len(open_batches[worker].handles) == batch_size:
                open_batches[worker] = _ShardBatch(worker, [])
                batches.append(open_batches[worker])
            open_batches[worker].handles.append(handle)
        return batches


class _OpaqueValue:
    """Stops Dask from traversing `value` for futures, and gives it the size that it needs for spilling to disk."""

    def __init__(self, value: Any, byte_count: int) -> None:
        self.value, self._byte_count = value, byte_count

    def __sizeof__(self) -> int:
        return self._byte_count


class _ShardTask:
    """Not a dataclass, which Dask would traverse."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.function, self.arguments = function, arguments

    def generate_key(self) -> str:
        return f"{getattr(self.function, '__name__', 'shard').strip('_')}-{secrets.token_hex(16)}"


def _return_task(task: _ShardTask) -> _ShardTask:
    return task


def _execute_task(task: _ShardTask, *shards: _OpaqueValue) -> _OpaqueValue:
    result = reduce(operator.add, (task.function(shard.value, *task.arguments) for shard in shards))
    return _OpaqueValue(result, _count_array_bytes(result))


def _count_array_bytes(value: Any) -> int:
    if is_dataclass(value):
        value = [getattr(value, field.name) for field in fields(value)]
    return sum(map(_count_array_bytes, value)) if isinstance(value, tuple | list) else getattr(value, "nbytes", 0)


def _initialize_worker(expected_version: str, paths: Sequence[Path]) -> str | None:
    """Return the reason why this worker cannot train, or None."""
    threadpool_limits(1)  # permanently, since shards run in parallel
    if version("timbre") != expected_version:
        return f"it has Timbre {version('timbre')}; expected {expected_version}."
    for path in paths:
        if not os.access(path, os.R_OK):
            return f"it cannot read {path}. Every worker needs the corpus at the same path."
    return None
