"""Training and adaptation of LDA, WCCN and PLDA on the vectors of any extractor."""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from timbre.core.lda import Projection, ScatterStatistics, adapt_mean, fit_lda, fit_wccn
from timbre.core.plda import PldaPrior, adapt_plda, train_plda
from timbre.engine.scoring.backend import Backend
from timbre.training.data.labeled_shards import LabeledVectors, count_classes
from timbre.training.data.shards import Shards
from timbre.training.data.stages import StageRunner
from timbre.training.methods.statistics import MIN_RELIABLE_CLASS_COUNT, SINGLE_RECORDING_WARNING
from timbre.training.recipes.schema import Section

_PLDA_ITERATION_COUNT = 5


class BackendSection(Section):
    scoring: Literal["plda", "cosine"] = "plda"
    lda: int = Field(150, ge=0)
    wccn: bool = True
    shrinkage: float = Field(0.25, gt=0)
    min_recordings: int = Field(3, ge=1)
    cohort: int = Field(0, ge=0, le=5000)
    wideband: bool = False


def train_backend(
    section: BackendSection, shards: Shards[LabeledVectors], column_slice: slice, label: str, stages: StageRunner
) -> Backend:
    """Train on the `column_slice` columns of the vectors."""
    # The mean of one or two recordings mostly reflects their phonetic content, so exclude such speakers if possible.
    class_count = shards.sum_results("counting speakers", count_classes, section.min_recordings)
    min_recording_count = section.min_recordings if class_count >= MIN_RELIABLE_CLASS_COUNT else 1
    scatter = shards.sum_results(f"{label}, LDA", _accumulate_scatter, column_slice, None, min_recording_count)
    if not scatter.within_degrees_of_freedom:
        stages.progress.report_warning(SINGLE_RECORDING_WARNING)

    input_dimension = len(scatter.within)
    projection = Projection(scatter.mean.astype(np.float32), np.eye(input_dimension, dtype=np.float32))
    if section.lda:
        dimension = stages.clamp_size("backend.lda", section.lda, min(input_dimension, len(scatter.counts) - 1))
        projection = fit_lda(scatter, dimension, section.shrinkage)
    if section.wccn:
        matrix = projection.matrix
        projected = ScatterStatistics(scatter.counts, projection(scatter.means), matrix.T @ scatter.within @ matrix)
        projection = Projection(projection.mean, matrix @ fit_wccn(projected, section.shrinkage).matrix)
    cosine_backend = Backend(projection, None)
    if section.scoring == "cosine":
        return cosine_backend

    scatter = shards.sum_results(
        f"{label}, PLDA", _accumulate_scatter, column_slice, cosine_backend, min_recording_count
    )
    plda, objectives = train_plda(scatter, PldaPrior.from_scatter(scatter, section.shrinkage), _PLDA_ITERATION_COUNT)
    for iteration, objective in enumerate(objectives, 1):
        stages.progress.report_objective(f"{label} log-likelihood", iteration, objective)
    return Backend(projection, plda)


def adapt_backend(
    backend: Backend, prior_weight: float, shards: Shards[LabeledVectors], column_slice: slice
) -> Backend:
    """Adapt the mean and the PLDA covariances. The covariances of `backend` count as `prior_weight` speakers."""
    scatter = shards.sum_results("adapting the mean", _accumulate_scatter, column_slice, None, 0)
    projection = replace(backend.projection, mean=adapt_mean(backend.projection.mean, scatter))
    cosine_backend = Backend(projection, None)
    if backend.plda is None:
        return cosine_backend
    scatter = shards.sum_results("adapting PLDA", _accumulate_scatter, column_slice, cosine_backend, 0)
    return replace(backend, projection=projection, plda=adapt_plda(backend.plda, scatter, prior_weight))


def _accumulate_scatter(
    shard: LabeledVectors, column_slice: slice, backend: Backend | None, min_recording_count: int
) -> ScatterStatistics:
    mask = shard.labels.recording_counts >= min_recording_count
    vectors = shard.vectors[mask, column_slice]
    if backend:
        vectors = backend.normalize_vectors(vectors)
    return ScatterStatistics.from_vectors(vectors, shard.labels.class_indices[mask])
