"""Map and reduce over the shards of a corpus. Every pass uses this interface, locally or on a cluster."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Protocol, override

from timbre.training.data.stages import StageName, StageRunner


class Shards[T](ABC):
    """Each `function` is called as `function(shard, *arguments)`."""

    @abstractmethod
    def map_shards[U](self, name: StageName, function: Callable[..., U], *arguments: Any) -> Shards[U]:
        """Return the results as shards, stored where they were computed. `name.id` must be unique in its scope."""

    @abstractmethod
    def iterate_results[U](self, label: str, function: Callable[..., U], *arguments: Any) -> Iterator[U]:
        """Yield the results in shard order, so that reductions are deterministic."""

    @abstractmethod
    def filter_shards(self, predicate: Callable[[T], bool]) -> Shards[T]:
        """Return the shards for which `predicate` is true."""

    def sum_results[U](self, label: str, function: Callable[..., U], *arguments: Any) -> U:
        return reduce(operator.add, self.iterate_results(label, function, *arguments))


class ShardFactory(Protocol):
    def __call__[T](self, values: Sequence[T], stages: StageRunner, /) -> Shards[T]: ...


def create_local_shards[T](values: Sequence[T], stages: StageRunner) -> Shards[T]:
    return _LocalShards([partial(values.__getitem__, index) for index in range(len(values))], stages)


@dataclass(frozen=True)
class _LocalShards[T](Shards[T]):
    """Stored on disk and processed on threads, which share a model's large matrices; NumPy releases the GIL."""

    loaders: Sequence[Callable[[], T]]
    stages: StageRunner

    @override
    def map_shards[U](self, name: StageName, function: Callable[..., U], *arguments: Any) -> Shards[U]:
        def cache_result(index: int) -> Callable[[], U]:
            return self.stages.checkpoints.cache_shard(
                name.id, index, lambda: function(self.loaders[index](), *arguments)
            )

        loaders = list(self.stages.run_tasks(name.label, cache_result, range(len(self.loaders))))
        return _LocalShards(loaders, self.stages)

    @override
    def iterate_results[U](self, label: str, function: Callable[..., U], *arguments: Any) -> Iterator[U]:
        return self.stages.run_tasks(label, lambda load_shard: function(load_shard(), *arguments), self.loaders)

    @override
    def filter_shards(self, predicate: Callable[[T], bool]) -> Shards[T]:
        return replace(self, loaders=[load_shard for load_shard in self.loaders if predicate(load_shard())])
