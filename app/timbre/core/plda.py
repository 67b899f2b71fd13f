"""Two-covariance PLDA: a speaker mean is drawn from N(μ, B), and each recording from N(speaker mean, W).

R is the vector dimension, S the number of speakers.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from timbre.core.arrays import Floats
from timbre.core.gmm import LOG_2PI
from timbre.core.lda import SHRINKAGE, ScatterStatistics, adapt_mean, diagonalize_covariances

MAX_RECORDINGS = 8  # more recordings refine the speaker mean, but are too correlated to reduce its variance


@dataclass(frozen=True, eq=False)
class Plda:
    """Stored in the coordinates where W is the identity and B is diagonal."""

    mean: Floats  # (R,) μ
    transform: Floats  # (R, R)
    between_variances: Floats  # (R,) diagonal of B in those coordinates, in descending order
    max_recordings: int = MAX_RECORDINGS

    @classmethod
    def from_covariances(cls, mean: Floats, between: Floats, within: Floats) -> Plda:
        return cls(mean, *diagonalize_covariances(between, within))

    def compute_covariances(self) -> tuple[Floats, Floats]:
        """Return B and W in float64."""
        inverse_transform = np.linalg.pinv(self.transform.astype(np.float64))
        return (
            inverse_transform.T * self.between_variances
        ) @ inverse_transform, inverse_transform.T @ inverse_transform

    def astype(self, dtype: type[np.floating]) -> Plda:
        mean, transform, between = (
            np.ascontiguousarray(p, dtype) for p in (self.mean, self.transform, self.between_variances)
        )
        return replace(self, mean=mean, transform=transform, between_variances=between)

    def project_vectors(self, vectors: Floats) -> Floats:
        """Map `vectors` to the coordinates that `build_template` and `expand_probes` take."""
        return (vectors - self.mean) @ self.transform

    def build_template(self, mean: Floats, recording_count: int) -> Floats:
        """Build a template such that `template @ expand_probes(probe)` is the log-likelihood ratio.

        `mean` is the mean of the projected enrollment vectors. The quadratic term of the ratio depends only on
        `recording_count`, so the template selects it with a one-hot vector of length `max_recordings`, which
        nearly halves the memory that a gallery scan reads.
        """
        index = min(recording_count, self.max_recordings) - 1
        variances = self._predictive_variances[index]
        speaker_mean = (index + 1) * (variances - 1) * mean
        constant = 0.5 * (np.log((1 + self.between_variances) / variances) - speaker_mean**2 / variances).sum(
            -1, keepdims=True
        )
        selector = np.full_like(constant, index) == np.arange(self.max_recordings)
        return np.concatenate([speaker_mean / variances, selector, constant], axis=-1)

    def expand_probes(self, probes: Floats) -> Floats:
        """Return (N, R + max_recordings + 1) scoring features of the projected `probes`."""
        return np.concatenate(
            [probes, np.square(probes) @ self._quadratic_coefficients, np.ones_like(probes[:, :1])], axis=1
        )

    @cached_property
    def _predictive_variances(self) -> Floats:
        """(max_recordings, R) variances of a new recording, given 1, 2, … recordings of the same speaker."""
        counts = np.arange(1, self.max_recordings + 1, dtype=self.between_variances.dtype)[:, None]
        return 1 + self.between_variances / (1 + counts * self.between_variances)

    @cached_property
    def _quadratic_coefficients(self) -> Floats:
        return 0.5 * (1 / (1 + self.between_variances) - 1 / self._predictive_variances).T


@dataclass(frozen=True, eq=False)
class PldaPrior:
    """Covariances weighted as `weight` speakers and `weight` recordings, which keep the estimates nonsingular."""

    between: Floats  # (R, R)
    within: Floats  # (R, R)
    weight: float

    @classmethod
    def from_scatter(cls, scatter: ScatterStatistics, shrinkage: float = SHRINKAGE) -> PldaPrior:
        """Build an isotropic prior with the average variances of `scatter`."""
        within, between = scatter.compute_average_variances()
        identity = np.eye(len(scatter.within))
        return cls(between * identity, within * identity, shrinkage * len(identity))


def update_plda(plda: Plda, scatter: ScatterStatistics, prior: PldaPrior) -> Plda:
    """Run one EM iteration."""
    counts = scatter.counts[:, None]
    inverse_transform = np.linalg.inv(plda.transform)
    observed_means = plda.project_vectors(scatter.means)
    variances = plda.between_variances / (1 + counts * plda.between_variances)
    speaker_means = counts * variances * observed_means
    residuals = observed_means - speaker_means
    between = (
        inverse_transform.T @ (speaker_means.T @ speaker_means + np.diag(variances.sum(axis=0))) @ inverse_transform
    )
    within = (
        inverse_transform.T
        @ (residuals.T @ (counts * residuals) + np.diag(scatter.counts @ variances))
        @ inverse_transform
    )
    return Plda.from_covariances(
        plda.mean,
        (between + prior.weight * prior.between) / (len(counts) + prior.weight),
        (scatter.within + within + prior.weight * prior.within) / (scatter.recording_count + prior.weight),
    )


def compute_objective(plda: Plda, scatter: ScatterStatistics, prior: PldaPrior) -> float:
    """Return the penalized log-likelihood per recording, which `update_plda` never decreases."""

    def project_variances(covariance: Floats) -> Floats:
        return (plda.transform * (covariance @ plda.transform)).sum(axis=0)

    counts = scatter.counts[:, None]
    variance_ratios = 1 + counts * plda.between_variances
    data_term = (
        np.log(variance_ratios) + counts * plda.project_vectors(scatter.means) ** 2 / variance_ratios
    ).sum() + project_variances(scatter.within).sum()
    penalty = (
        np.log(plda.between_variances)
        + project_variances(prior.between) / plda.between_variances
        + project_variances(prior.within)
    ).sum()
    log_jacobian = (scatter.recording_count + 2 * prior.weight) * np.linalg.slogdet(plda.transform).logabsdet
    return float(
        (log_jacobian - 0.5 * (data_term + prior.weight * penalty)) / scatter.recording_count
        - 0.5 * len(plda.mean) * LOG_2PI
    )


def train_plda(scatter: ScatterStatistics, prior: PldaPrior, iteration_count: int = 10) -> tuple[Plda, list[float]]:
    """Return a float32 model centered on the speaker means, and the objective after each iteration."""
    plda = Plda.from_covariances(scatter.means.mean(axis=0), prior.between, prior.within)
    objectives = []
    for _ in range(iteration_count):
        plda = update_plda(plda, scatter, prior)
        objectives.append(compute_objective(plda, scatter, prior))
    return plda.astype(np.float32), objectives


def adapt_plda(plda: Plda, scatter: ScatterStatistics, weight: float) -> Plda:
    """Adapt `plda` to `scatter`, with its covariances as a prior of `weight` speakers and recordings."""
    adapted, _ = train_plda(scatter, PldaPrior(*plda.compute_covariances(), weight))
    return replace(adapted, mean=adapt_mean(plda.mean, scatter), max_recordings=plda.max_recordings)
