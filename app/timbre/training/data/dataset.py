"""The training corpus, split into shards of whole speakers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from timbre.corpus import CorpusEntry
from timbre.training.data.example_loader import ExampleLoader
from timbre.training.data.shards import ShardFactory, Shards
from timbre.training.data.splits import group_by_speaker
from timbre.training.data.stages import StageRunner
from timbre.training.recipes.schema import AugmentSection

type EntryShard = tuple[CorpusEntry, ...]

_MAX_SHARD_SIZE = 512  # entries; exceeded only to keep a speaker in one shard
_MIN_SHARD_COUNT = 6


@dataclass(frozen=True, eq=False)
class ShardedDataset:
    entries: Sequence[CorpusEntry]
    loader: ExampleLoader
    shard_factory: ShardFactory

    def select_entries(self, entries: Sequence[CorpusEntry]) -> ShardedDataset:
        return replace(self, entries=entries)

    def enable_augmentation(self, section: AugmentSection) -> ShardedDataset:
        """Return a dataset whose loader follows each recording with `section.copies` augmented examples."""
        return replace(self, loader=replace(self.loader, copy_count=section.copies, speeds=section.speeds))

    def create_shards(self, stages: StageRunner) -> Shards[EntryShard]:
        """Assign whole speakers to shards in a seeded random order, so that each shard is a sample of the corpus."""
        groups = group_by_speaker(self.entries)
        shard_size = min(_MAX_SHARD_SIZE, -(-len(self.entries) // _MIN_SHARD_COUNT))
        shards: list[EntryShard] = [()]
        for index in stages.create_rng().permutation(len(groups)):
            if len(shards[-1]) >= shard_size:
                shards.append(())
            shards[-1] += tuple(groups[index])
        return self.shard_factory(shards, stages)
