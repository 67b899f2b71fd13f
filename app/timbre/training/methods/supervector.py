"""What GMM-UBM and JFA share: their common recipe keys, and a synthetic cohort for score normalization.

Cohort members are sampled from a Gaussian fitted to the training speakers' supervectors, so a bundle contains no real
speaker. Cluster means would be equally private, but have less variance than real speakers.
"""

import hashlib
from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from timbre.core.arrays import Floats
from timbre.engine.methods.alignment import Aligner
from timbre.engine.methods.supervector import SupervectorCohort, SupervectorMethod
from timbre.training.data.dataset import ShardedDataset
from timbre.training.data.labeled_shards import LabeledStatistics, count_classes
from timbre.training.data.shards import Shards
from timbre.training.data.stages import StageRunner
from timbre.training.methods.ubm import UbmSection, train_aligners
from timbre.training.recipes.features import MfccSection, MfccSections
from timbre.training.recipes.schema import AugmentSection, Recipe, Section

_SOURCE_CLASS_COUNT = 400
_MIN_REFIT_CLASS_COUNT = 30  # with fewer, adaptation keeps the existing cohort
_ENROLLMENT_EXAMPLE_COUNT = 3


class CohortSection(Section):
    size: int = Field(100, ge=0, le=2000)

    @model_validator(mode="after")
    def _validate_size(self) -> Self:
        if 0 < self.size < 10:
            raise ValueError("a cohort needs at least 10 members; size = 0 disables score normalization")
        return self


class SupervectorRecipe(Recipe):
    augment: AugmentSection = AugmentSection()
    features: MfccSections = (MfccSection(),)
    ubm: UbmSection = UbmSection()
    cohort: CohortSection = CohortSection()

    @model_validator(mode="after")
    def _validate_feature_count(self) -> Self:
        if len(self.features) > 1:
            raise ValueError(f"the {self.method} method takes one [features] table")
        return self


def train_aligner(recipe: SupervectorRecipe, dataset: ShardedDataset, stages: StageRunner) -> Aligner:
    return train_aligners(recipe.ubm, [recipe.features[0].build_extractor()], dataset, stages)[0]


def fit_cohort[M: SupervectorMethod](
    section: CohortSection, method: M, shards: Shards[LabeledStatistics], seed: int
) -> M:
    """Return `method` with a cohort of `section.size` members."""
    if not section.size:
        return replace(method, cohort=None)
    class_count = shards.sum_results("counting speakers", count_classes)
    if method.cohort is not None and class_count < _MIN_REFIT_CLASS_COUNT:
        return method
    results = shards.iterate_results("cohort", _sample_source_classes, method, _SOURCE_CLASS_COUNT / class_count, seed)
    offsets, counts, sums = (np.concatenate(column) for column in zip(*results, strict=True))
    # Known mixing weights could be inverted, so the seed is derived from data that the bundle does not contain.
    rng = np.random.default_rng(list(hashlib.sha256(sums.tobytes()).digest()))
    frame_counts = counts.sum(axis=1)
    normalized_sums = sums * (frame_counts.mean() / frame_counts)[:, None, None]
    cohort = SupervectorCohort(
        _sample_fitted_gaussian(offsets, section.size, rng),
        counts.mean(axis=0),
        _sample_fitted_gaussian(normalized_sums, section.size, rng),
    )
    return replace(method, cohort=cohort)


def _sample_fitted_gaussian(observations: Floats, sample_count: int, rng: np.random.Generator) -> Floats:
    mean = observations.mean(axis=0)
    weights = rng.standard_normal((sample_count, len(observations)), np.float32) / len(observations) ** 0.5
    return mean + np.tensordot(weights, observations - mean, axes=1)


def _sample_source_classes(
    shard: LabeledStatistics, method: SupervectorMethod, fraction: float, seed: int
) -> tuple[Floats, Floats, Floats]:
    """For `fraction` of the classes, return the speaker offset, and the counts and whitened sums of one example."""
    rng, statistics, ubm = np.random.default_rng(seed), shard.statistics[0], method.aligner.ubm.diagonal
    classes = rng.permutation(np.unique(shard.labels.class_indices))
    example_indices = [
        rng.permutation(np.flatnonzero(shard.labels.class_indices == class_index))
        for class_index in classes[: int(fraction * len(classes)) + 1]
    ]
    offsets = [method.estimate_offset(statistics[indices[:_ENROLLMENT_EXAMPLE_COUNT]]) for indices in example_indices]
    probes = statistics[[indices[-1] for indices in example_indices]]
    return np.array(offsets), probes.counts, probes.whiten_sums(ubm.means, ubm.deviations)
