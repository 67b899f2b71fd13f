"""Speaker scatter statistics and the projections estimated from them: LDA and WCCN.

R is the vector dimension, S the number of speakers, N of recordings.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from timbre.core.arrays import Floats

SHRINKAGE = 0.25  # isotropic pseudo-observations per dimension, which keep every covariance nonsingular

_PRIOR_MEAN_SPEAKER_COUNT = 5  # prior weight of the previous mean; the mean of a few speakers is noisy
_MIN_VARIANCE_FRACTION = 0.01  # floor of the within- and between-speaker variances, relative to the total
_MIN_VARIANCE = 1e-8


def normalize_length(vectors: Floats) -> Floats:
    """Scale `vectors` to unit norm. A zero vector stays zero."""
    norms = np.sqrt(np.vecdot(vectors, vectors))[..., None]
    return vectors / np.maximum(norms, np.finfo(vectors.dtype).tiny)


@dataclass(frozen=True, eq=False)
class ScatterStatistics:
    """Float64 statistics, additive over disjoint sets of speakers."""

    counts: Floats  # (S,) recordings per speaker
    means: Floats  # (S, R)
    within: Floats  # (R, R) scatter of the recordings around their speakers' means

    @classmethod
    def from_vectors(cls, vectors: Floats, speaker_labels: ArrayLike) -> ScatterStatistics:
        _, speaker_indices, counts = np.unique(speaker_labels, return_inverse=True, return_counts=True)
        means = np.zeros((len(counts), vectors.shape[1]))
        np.add.at(means, speaker_indices, vectors / counts[speaker_indices, None])
        residuals = vectors - means[speaker_indices]
        return cls(counts.astype(np.float64), means, residuals.T @ residuals)

    def __add__(self, other: ScatterStatistics) -> ScatterStatistics:
        counts, means = np.concatenate([self.counts, other.counts]), np.concatenate([self.means, other.means])
        return ScatterStatistics(counts, means, self.within + other.within)

    @property
    def recording_count(self) -> float:
        return float(self.counts.sum())

    @property
    def within_degrees_of_freedom(self) -> float:
        return self.recording_count - len(self.counts)

    @property
    def mean(self) -> Floats:
        return self.counts @ self.means / self.recording_count

    @property
    def between(self) -> Floats:
        """(R, R) scatter of the speaker means, weighted by recording count."""
        centered_means = self.means - self.mean
        return (centered_means.T * self.counts) @ centered_means

    def compute_average_variances(self) -> tuple[float, float]:
        """Return the positive within- and between-speaker variances per dimension; equal if they are not separable."""
        dimension_count = len(self.within)
        total = max(float(np.trace(self.within + self.between)) / self.recording_count / dimension_count, _MIN_VARIANCE)
        within = (
            float(np.trace(self.within)) / self.within_degrees_of_freedom / dimension_count
            if self.within_degrees_of_freedom
            else total / 2
        )
        return max(within, _MIN_VARIANCE_FRACTION * total), max(total - within, _MIN_VARIANCE_FRACTION * total)

    def compute_within_covariance(self, shrinkage: float = SHRINKAGE) -> Floats:
        pseudo_count = shrinkage * len(self.within)
        prior = pseudo_count * self.compute_average_variances()[0] * np.eye(len(self.within))
        return (self.within + prior) / (self.within_degrees_of_freedom + pseudo_count)


@dataclass(frozen=True, eq=False)
class Projection:
    """A float32 affine projection: subtract `mean`, then multiply by `matrix`."""

    mean: Floats  # (R,)
    matrix: Floats  # (R, K)

    def __call__(self, vectors: Floats) -> Floats:
        return (vectors - self.mean) @ self.matrix


def adapt_mean(mean: Floats, scatter: ScatterStatistics) -> Floats:
    """MAP-adapt `mean` to the speaker means in `scatter`."""
    adapted_mean = (_PRIOR_MEAN_SPEAKER_COUNT * mean + scatter.means.sum(axis=0)) / (
        _PRIOR_MEAN_SPEAKER_COUNT + len(scatter.means)
    )
    return adapted_mean.astype(mean.dtype)


def fit_wccn(scatter: ScatterStatistics, shrinkage: float = SHRINKAGE) -> Projection:
    """Fit the projection that centers the vectors and makes the within-speaker covariance the identity."""
    return _build_projection(scatter, _compute_inverse_square_root(scatter.compute_within_covariance(shrinkage)))


def fit_lda(scatter: ScatterStatistics, dimension_count: int, shrinkage: float = SHRINKAGE) -> Projection:
    """Fit the projection onto the most discriminative directions, as unit vectors; WCCN scales them.

    The number of directions is at most `dimension_count` and at most the speaker count minus one.
    """
    directions, _ = diagonalize_covariances(scatter.between, scatter.compute_within_covariance(shrinkage))
    selected_directions = directions[:, : max(1, min(dimension_count, len(scatter.counts) - 1))]
    return _build_projection(scatter, normalize_length(selected_directions.T).T)


def diagonalize_covariances(between: Floats, within: Floats) -> tuple[Floats, Floats]:
    """Return the transform that whitens `within` and diagonalizes `between`, and that diagonal in descending order."""
    whitening_matrix = _compute_inverse_square_root(within)
    eigenvalues, eigenvectors = np.linalg.eigh(whitening_matrix.T @ between @ whitening_matrix)
    return whitening_matrix @ eigenvectors[:, ::-1], np.maximum(eigenvalues[::-1], 0)


def _compute_inverse_square_root(covariance: Floats) -> Floats:
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    return (eigenvectors / np.sqrt(eigenvalues)) @ eigenvectors.T


def _build_projection(scatter: ScatterStatistics, matrix: Floats) -> Projection:
    return Projection(scatter.mean.astype(np.float32), np.ascontiguousarray(matrix, np.float32))
