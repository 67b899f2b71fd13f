"""The pass over the audio that reduces each example to Baum-Welch statistics and pretrained extractors' vectors."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from timbre.core.statistics import stack_statistics
from timbre.corpus import SkippedRecording
from timbre.engine.methods.alignment import Aligner
from timbre.engine.methods.embedding import EmbeddingExtractor
from timbre.errors import InvalidCorpus
from timbre.training.data.dataset import EntryShard, ShardedDataset
from timbre.training.data.example_loader import ExampleLoader
from timbre.training.data.labeled_shards import ExampleLabels, LabeledStatistics
from timbre.training.data.shards import Shards
from timbre.training.data.splits import MIN_SPEAKER_COUNT
from timbre.training.data.stages import StageName, StageRunner

MIN_RELIABLE_CLASS_COUNT = 50  # a subset of the corpus with fewer classes gives poor covariance estimates
SINGLE_RECORDING_WARNING = "No speaker has two recordings, so within-speaker variability cannot be estimated."


def collect_statistics(
    aligners: Sequence[Aligner],
    dataset: ShardedDataset,
    stages: StageRunner,
    *,
    pretrained_extractors: Sequence[EmbeddingExtractor[Any]] = (),
    second_order: bool = False,
) -> tuple[Shards[LabeledStatistics], int]:
    """Return the nonempty shards and their total example count, and report the skipped recordings."""
    shards = dataset.create_shards(stages).map_shards(
        StageName("statistics", "statistics"),
        _compute_shard_statistics,
        dataset.loader,
        tuple(aligners),
        tuple(pretrained_extractors),
        second_order,
    )
    example_count = speaker_count = 0
    for labels, skipped_recordings in shards.iterate_results("counting examples", _get_shard_summary):
        example_count += len(labels)
        speaker_count += len(np.unique(labels.speaker_indices))
        stages.report_skipped_recordings(skipped_recordings)
    if speaker_count < MIN_SPEAKER_COUNT:
        raise InvalidCorpus(
            f"Only {speaker_count} training speakers have a usable recording; {MIN_SPEAKER_COUNT} are required."
        )
    return shards.filter_shards(_has_examples), example_count


def _compute_shard_statistics(
    entries: EntryShard,
    loader: ExampleLoader,
    aligners: tuple[Aligner, ...],
    pretrained_extractors: tuple[EmbeddingExtractor[Any], ...],
    second_order: bool,
) -> LabeledStatistics:
    skipped_recordings: list[SkippedRecording] = []
    class_ids, speaker_ids, is_wideband, statistics_rows, pretrained_rows = [], [], [], [], []
    for example in loader.load_examples(entries, skipped_recordings):
        class_ids.append(example.class_id)
        speaker_ids.append(example.entry.speaker_id)
        is_wideband.append(example.utterance.quality.is_wideband)
        statistics_rows.append([aligner.align_utterance(example.utterance, second_order) for aligner in aligners])
        pretrained_rows.append(
            [extractor.accumulate_statistics(example.utterance) for extractor in pretrained_extractors]
        )
    example_counts = Counter(speaker_ids)
    labels = ExampleLabels(
        np.unique_inverse(class_ids).inverse_indices,
        np.unique_inverse(speaker_ids).inverse_indices,
        np.array([example_counts[speaker_id] // (1 + loader.copy_count) for speaker_id in speaker_ids], int),
        np.array(is_wideband, bool),
    )
    return LabeledStatistics(
        labels,
        tuple(stack_statistics(column, np.float16) for column in zip(*statistics_rows, strict=True)),
        tuple(
            extractor.extract_vectors(column)
            for extractor, column in zip(pretrained_extractors, zip(*pretrained_rows, strict=True), strict=False)
        ),
        tuple(skipped_recordings),
    )


def _get_shard_summary(shard: LabeledStatistics) -> tuple[ExampleLabels, tuple[SkippedRecording, ...]]:
    return shard.labels, shard.skipped_recordings


def _has_examples(shard: LabeledStatistics) -> bool:
    return len(shard.labels) > 0
