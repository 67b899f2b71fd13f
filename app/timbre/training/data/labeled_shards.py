"""The per-shard results that are stored between passes. N examples, R vector dimensions."""

from dataclasses import dataclass

import numpy as np

from timbre.core.arrays import Floats, Integers, Mask
from timbre.core.statistics import BaumWelchStatistics
from timbre.corpus import SkippedRecording


@dataclass(frozen=True, eq=False)
class ExampleLabels:
    """Indices are local to the shard, which contains all examples of each of its speakers."""

    class_indices: Integers  # (N,) one class per speaker and speed
    speaker_indices: Integers  # (N,)
    recording_counts: Integers  # (N,) original recordings of the example's speaker
    is_wideband: Mask  # (N,)

    def __len__(self) -> int:
        return len(self.class_indices)

    def __getitem__(self, mask: Mask) -> ExampleLabels:
        return ExampleLabels(
            self.class_indices[mask], self.speaker_indices[mask], self.recording_counts[mask], self.is_wideband[mask]
        )


@dataclass(frozen=True, eq=False)
class LabeledStatistics:
    labels: ExampleLabels
    statistics: tuple[BaumWelchStatistics, ...]  # one stack per aligner; empty if N is 0
    vectors: tuple[Floats, ...]  # (N, R) per pretrained extractor; empty if N is 0
    skipped_recordings: tuple[SkippedRecording, ...]


@dataclass(frozen=True, eq=False)
class LabeledVectors:
    labels: ExampleLabels
    vectors: Floats  # (N, R) the concatenated vectors of all extractors
    dimensions: tuple[int, ...]  # per extractor; the sum is R


def count_classes(shard: LabeledStatistics | LabeledVectors, min_recording_count: int = 0) -> int:
    return len(np.unique(shard.labels.class_indices[shard.labels.recording_counts >= min_recording_count]))
