"""Training and adaptation of a score fusion: one back end per extractor, and the cohort for score normalization."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from timbre.core.arrays import Floats, Integers
from timbre.engine.scoring.fusion import ScoreFusion
from timbre.training.data.labeled_shards import LabeledVectors
from timbre.training.data.shards import Shards
from timbre.training.data.stages import StageName, StageRunner
from timbre.training.methods.embedding.backend import BackendSection, adapt_backend, train_backend

_SPEAKERS_PER_COHORT_MEMBER = 3
_MIN_COHORT_SPEAKER_COUNT = 30


def train_fusion(
    section: BackendSection,
    column_slices: Sequence[slice],
    weights: Sequence[float],
    shards: Shards[LabeledVectors],
    label: str,
    stages: StageRunner,
) -> ScoreFusion:
    backends = []
    for index, column_slice in enumerate(column_slices):
        backend_label = StageName("backend", label).add_index(index, len(column_slices)).label
        backends.append(train_backend(section, shards, column_slice, backend_label, stages))
    return _fit_cohort(ScoreFusion(tuple(backends), tuple(weights), None), section.cohort, shards, label, stages)


def adapt_fusion(
    section: BackendSection,
    fusion: ScoreFusion,
    prior_weight: float,
    shards: Shards[LabeledVectors],
    label: str,
    stages: StageRunner,
) -> ScoreFusion:
    backends = tuple(
        adapt_backend(backend, prior_weight, shards, column_slice)
        for backend, column_slice in zip(fusion.backends, fusion.column_slices, strict=True)
    )
    return _fit_cohort(replace(fusion, backends=backends, cohort=None), section.cohort, shards, label, stages)


def _fit_cohort(
    fusion: ScoreFusion, cohort_size: int, shards: Shards[LabeledVectors], label: str, stages: StageRunner
) -> ScoreFusion:
    """Each member averages examples of three similar speakers, so that a bundle contains no speaker's vector."""
    if not cohort_size:
        return fusion
    fraction = cohort_size / shards.sum_results("counting examples", _count_examples)
    results = list(
        shards.iterate_results("cohort", _sample_examples, _SPEAKERS_PER_COHORT_MEMBER * fraction, stages.seed)
    )
    vectors = np.concatenate([shard_vectors for shard_vectors, _ in results])
    speaker_indices = np.concatenate(
        [local_indices * len(results) + shard_index for shard_index, (_, local_indices) in enumerate(results)]
    )
    if (speaker_count := len(np.unique(speaker_indices))) < _MIN_COHORT_SPEAKER_COUNT:
        stages.progress.report_warning(
            f"The scores of the {label} are not normalized: backend.cohort requires {_MIN_COHORT_SPEAKER_COUNT} "
            f"speakers; found {speaker_count}."
        )
        return fusion

    # Each example is used once: overlapping averages would form a linear system that recovers the examples.
    unit_vectors = fusion.normalize_vectors(vectors)
    is_available, members = np.ones(len(vectors), bool), []
    for anchor_index in stages.create_rng().permutation(len(vectors)):
        if not is_available[anchor_index]:
            continue
        indices = [anchor_index]
        similarities = np.where(is_available, unit_vectors @ unit_vectors[anchor_index], -np.inf)
        while len(indices) < _SPEAKERS_PER_COHORT_MEMBER:
            similarities[speaker_indices == speaker_indices[indices[-1]]] = -np.inf
            indices.append(similarities.argmax())
        is_available[indices] = False
        if np.isfinite(similarities[indices[-1]]):
            members.append(vectors[indices].mean(axis=0))
    return replace(fusion, cohort=np.array(members))


def _count_examples(shard: LabeledVectors) -> int:
    return len(shard.labels)


def _sample_examples(shard: LabeledVectors, fraction: float, seed: int) -> tuple[Floats, Integers]:
    mask = np.random.default_rng(seed).random(len(shard.labels)) < fraction
    return shard.vectors[mask], shard.labels.speaker_indices[mask]
