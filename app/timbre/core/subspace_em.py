"""EM training of a `FactorAnalysisModel` under each criterion of He et al. See `subspace` for dimension letters."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from timbre.core.arrays import Floats
from timbre.core.gmm import LOG_2PI, MIN_COUNT, VARIANCE_FLOOR, GaussianMixture
from timbre.core.statistics import AdditiveStatistics, BaumWelchStatistics
from timbre.core.subspace import FactorAnalysisModel, split_batches
from timbre.core.symmetric import (
    Cholesky,
    compute_packed_outer,
    get_diagonal_indices,
    get_packed_length,
    unpack_symmetric,
)

Criterion = Literal["em", "ml", "map-me", "map-ebm", "mml"]

# Eq. 12 is singular on a short recording, so it is regularized by a prior with a standard deviation of 10.
ML_PRIOR_VARIANCE = 100.0
# Point estimates of w are shrunk, so re-estimating Σ_w from them (4.2.2) would collapse it.
EBM_VARIANCE_FLOOR = 0.05

_COLUMN_BLOCK_SIZE = 2048  # columns of a large sum updated at a time


@dataclass(frozen=True, eq=False)
class LatentMoments(AdditiveStatistics):
    """E-step sums over recordings, whitened by the model that produced them."""

    total: BaumWelchStatistics
    weighted_second_order: Floats  # (C, P) Σ_n Z_nc E[w wᵀ]; the largest array, so in the model's dtype
    cross_moments: Floats  # (C·D, R) Σ_n Σ^(-1/2) F_n E[w]ᵀ
    recording_count: int
    first_order: Floats  # (R,) Σ_n E[w]
    second_order: Floats  # (P,) Σ_n E[w wᵀ]
    objective: float

    def compute_latent_gaussian(self) -> tuple[Floats, Floats]:
        """Return the mean and covariance of w over the recordings."""
        mean = self.first_order / self.recording_count
        return mean, unpack_symmetric(self.second_order) / self.recording_count - np.outer(mean, mean)

    def compute_latent_rms(self) -> float:
        """Return the root mean square of w. With point estimates it shrinks while T grows, with no accuracy gain."""
        return float(
            np.sqrt(self.second_order[get_diagonal_indices(len(self.first_order))].mean() / self.recording_count)
        )

    def compute_lower_bound(self, ubm: GaussianMixture) -> float:
        """Return the variational lower bound per frame. Without second-order statistics, a constant is omitted."""
        alignment = 0.0 if self.total.squares is None else ubm.compute_alignment_term(self.total)
        return (self.objective + alignment) / float(self.total.counts.sum())


class MomentAccumulator:
    """Accumulates `LatentMoments` in place, batch by batch."""

    def __init__(self, model: FactorAnalysisModel, statistics: BaumWelchStatistics) -> None:
        component_count, feature_count, rank = model.loadings.shape
        total = statistics.sum_recordings()
        self._moments = LatentMoments(
            total,
            np.zeros((component_count, get_packed_length(rank)), model.loadings.dtype),
            np.zeros((component_count * feature_count, rank), model.loadings.dtype),
            len(statistics.counts),
            np.zeros(rank),
            np.zeros(get_packed_length(rank)),
            compute_log_density(total, model.means, model.variances),
        )

    def add_batch(self, counts: Floats, whitened_sums: Floats, first_moments: Floats, second_moments: Floats) -> None:
        """Add recordings whose E[w] is `first_moments` and whose packed E[w wᵀ] is `second_moments`."""
        moments = self._moments
        for start in range(0, second_moments.shape[1], _COLUMN_BLOCK_SIZE):
            moments.weighted_second_order[:, start : start + _COLUMN_BLOCK_SIZE] += (
                counts.T @ second_moments[:, start : start + _COLUMN_BLOCK_SIZE]
            )
        for start in range(0, whitened_sums.shape[1], _COLUMN_BLOCK_SIZE):
            moments.cross_moments[start : start + _COLUMN_BLOCK_SIZE] += (
                whitened_sums[:, start : start + _COLUMN_BLOCK_SIZE].T @ first_moments
            )
        moments.first_order[:] += first_moments.sum(axis=0)
        moments.second_order[:] += second_moments.sum(axis=0)

    def build_moments(self, objective_gain: float) -> LatentMoments:
        """Return the sums. `objective_gain` is the increase of the objective over its value at w = 0."""
        return replace(self._moments, objective=self._moments.objective + objective_gain)


def compute_log_density(total: BaumWelchStatistics, means: Floats, variances: Floats) -> float:
    """Return Σ_t Σ_c γ_tc log N(o_t | m_c, Σ_c)."""
    normalizers = total.counts[:, None] * (LOG_2PI + np.log(variances, dtype=np.float64))
    return -0.5 * float((normalizers + total.compute_squared_errors(means) / variances).sum())


def initialize_prior(criterion: Criterion, model: FactorAnalysisModel) -> FactorAnalysisModel:
    """Set the initial prior of `criterion`. `mml` equals `ml`: section 4.3 derives the same objective."""
    if criterion in ("ml", "mml"):
        return replace(model, prior_variances=np.full_like(model.prior_variances, ML_PRIOR_VARIANCE))
    return model


def accumulate_moments(
    model: FactorAnalysisModel, statistics: BaumWelchStatistics, criterion: Criterion = "em"
) -> LatentMoments:
    """Run the E-step (eq. 12 or 17) on stacked `statistics`. Only `em` marginalizes over the posterior of w."""
    accumulator = MomentAccumulator(model, statistics)
    prior_terms = model.prior_mean**2 / model.prior_variances + np.log(model.prior_variances)
    objective_gain = -0.5 * len(statistics.counts) * float(prior_terms.sum())
    for batch in split_batches(statistics):
        whitened = model.whiten_sums(batch)
        first_moments = np.empty((len(whitened), model.rank), whitened.dtype)
        second_moments = np.empty((len(whitened), get_packed_length(model.rank)), whitened.dtype)
        for index, (precision, linear_term) in enumerate(model.compute_posteriors(batch.counts, whitened)):
            first_moments[index] = precision.solve_system(linear_term)
            second_moments[index] = compute_packed_outer(first_moments[index])
            objective_gain += 0.5 * float(linear_term @ first_moments[index])
            if criterion == "em":
                objective_gain -= 0.5 * precision.compute_log_determinant()
                second_moments[index] += precision.compute_packed_inverse()
        accumulator.add_batch(batch.counts, whitened, first_moments, second_moments)
    return accumulator.build_moments(objective_gain)


def update_parameters(
    model: FactorAnalysisModel, moments: LatentMoments, criterion: Criterion = "em"
) -> FactorAnalysisModel:
    """Run the M-step: update T, then Σ if there are second-order statistics, then the prior of `criterion`."""
    updated_model = update_loadings(model, moments)
    if criterion == "em":
        return apply_minimum_divergence(updated_model, *moments.compute_latent_gaussian())
    if criterion == "map-ebm":
        return _update_empirical_prior(updated_model, *moments.compute_latent_gaussian())
    return updated_model


def update_loadings(
    model: FactorAnalysisModel, moments: LatentMoments, other_explained_squares: Floats | float = 0.0
) -> FactorAnalysisModel:
    """Update T and Σ by maximum likelihood: eq. 13 and 14, each with the factor Z_nm that the paper omits.

    `other_explained_squares` is the part of the whitened S that other latent factors explain.
    """
    loadings = np.empty_like(model.loadings)
    explained_squares = np.empty(model.means.shape)
    diagonal_indices = get_diagonal_indices(model.rank)
    relative_ridge = np.sqrt(np.finfo(loadings.dtype).eps)
    for index, (old_loadings, cross_moments) in enumerate(
        zip(model.loadings, moments.cross_moments.reshape(loadings.shape), strict=True)
    ):
        # A small ridge toward the old T keeps a low-count component nonsingular, and cannot decrease the objective.
        second_moments = moments.weighted_second_order[index].copy()
        ridge = relative_ridge * (1 + second_moments[diagonal_indices].mean())
        second_moments[diagonal_indices] += ridge
        new_loadings = loadings[index] = (
            Cholesky(second_moments).solve_system((cross_moments + ridge * old_loadings).T).T
        )
        explained_squares[index] = np.einsum(
            "dr,dr->d", new_loadings, cross_moments + ridge * (new_loadings - old_loadings)
        )
    return _update_residual_variances(
        replace(model, loadings=loadings), moments.total, explained_squares + other_explained_squares
    )


def _update_residual_variances(
    model: FactorAnalysisModel, total: BaumWelchStatistics, explained_squares: Floats
) -> FactorAnalysisModel:
    """Apply eq. 14. `explained_squares` is the part of the whitened S that the model explains."""
    if total.squares is None:
        return model
    old_variances, counts = model.variances, total.counts[:, None]
    residual = (total.compute_squared_errors(model.means) - explained_squares * old_variances) / np.maximum(
        counts, MIN_COUNT
    )
    floor = np.minimum(old_variances, VARIANCE_FLOOR * old_variances.mean(axis=0))
    variances = np.where(counts < MIN_COUNT, old_variances, np.maximum(residual, floor)).astype(old_variances.dtype)
    return replace(model, variances=variances, loadings=model.loadings * np.sqrt(old_variances / variances)[:, :, None])


def apply_minimum_divergence(model: FactorAnalysisModel, mean: Floats, covariance: Floats) -> FactorAnalysisModel:
    """Absorb the empirical distribution of w into m and T, so that its prior stays N(0, I) (Kenny 2005)."""
    dtype = model.loadings.dtype
    means = model.means + model.deviations * (model.loadings @ mean.astype(dtype))
    return replace(model, means=means, loadings=_transform_loadings(model.loadings, np.linalg.cholesky(covariance)))


def _update_empirical_prior(model: FactorAnalysisModel, mean: Floats, covariance: Floats) -> FactorAnalysisModel:
    """Apply section 4.2.2 in the eigenbasis of Σ_w: rotating w changes neither the objective nor any score."""
    variances, eigenvectors = np.linalg.eigh(covariance)
    dtype = model.loadings.dtype
    return replace(
        model,
        loadings=_transform_loadings(model.loadings, eigenvectors),
        prior_mean=(mean @ eigenvectors).astype(dtype),
        prior_variances=np.maximum(variances, EBM_VARIANCE_FLOOR).astype(dtype),
    )


def _transform_loadings(loadings: Floats, matrix: Floats) -> Floats:
    return (loadings.reshape(-1, len(matrix)) @ matrix.astype(loadings.dtype)).reshape(loadings.shape)
