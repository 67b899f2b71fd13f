"""Estimation of Λ = (m, v, d, u, Σ): steps 2 and 3 of Hu, in the notation of `engine.methods.jfa`.

Functions take stacked statistics and one speaker label per recording. Moments are additive over disjoint speakers.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from timbre.core import subspace_em
from timbre.core.arrays import Floats, Integers
from timbre.core.gmm import MIN_COUNT
from timbre.core.statistics import AdditiveStatistics, BaumWelchStatistics
from timbre.core.subspace import BATCH_SIZE, FactorAnalysisModel
from timbre.core.symmetric import pack_symmetric
from timbre.engine.methods.jfa import JfaModel, sum_groups

_INITIAL_RELEVANCE_FACTOR = 32.0  # d is initialized to MAP adaptation with this relevance factor


@dataclass(frozen=True, eq=False)
class JfaMoments(AdditiveStatistics):
    joint: subspace_em.LatentMoments  # of (y, x) over the recordings, with d z subtracted from the statistics
    speaker_count: int
    y_first_order: Floats  # (Rs,) Σ_s E[y]
    y_second_order: Floats  # (Rs, Rs) Σ_s E[y yᵀ]
    z_first_order: Floats  # (C, D) Σ_s E[z]
    z_second_order: Floats  # (C, D) Σ_s E[z²]
    z_weighted_second_order: Floats  # (C, D) Σ_s Z E[z²]
    z_cross_moments: Floats  # (C, D) Σ_s F E[z]
    z_factor_moments: Floats  # (C, D, R) Σ_n Z E[z] E[(y, x)]ᵀ


def sum_speaker_rows(statistics: BaumWelchStatistics, speaker_labels: ArrayLike) -> BaumWelchStatistics:
    """Return one row of statistics per speaker. Their PCA initializes v."""
    totals = [_sum_batch(*batch) for batch in _split_speaker_batches(statistics, speaker_labels)]
    return BaumWelchStatistics(
        np.concatenate([total.counts for total in totals]), np.concatenate([total.sums for total in totals])
    )


def remove_speaker_offsets(
    statistics: BaumWelchStatistics, speaker_labels: ArrayLike, means: Floats
) -> BaumWelchStatistics:
    """Return `statistics` with every speaker's mean shifted to `means`. Their PCA initializes u."""
    totals = sum_speaker_rows(statistics, speaker_labels)
    offsets = (totals.sums + means) / (totals.counts[:, :, None] + 1) - means
    recording_offsets = offsets[np.unique_inverse(speaker_labels).inverse_indices]
    return BaumWelchStatistics(statistics.counts, statistics.sums - statistics.counts[:, :, None] * recording_offsets)


def initialize_model(speaker_model: FactorAnalysisModel, channel_model: FactorAnalysisModel) -> JfaModel:
    loadings = np.concatenate([speaker_model.loadings, channel_model.loadings], axis=2)
    joint_model = FactorAnalysisModel.from_loadings(speaker_model.means, speaker_model.variances, loadings)
    return JfaModel(joint_model, speaker_model.rank, np.full_like(speaker_model.means, _INITIAL_RELEVANCE_FACTOR**-0.5))


def accumulate_moments(
    model: JfaModel, statistics: BaumWelchStatistics, speaker_labels: ArrayLike, sweep_count: int | None = None
) -> JfaMoments:
    """The E-step. The objective is the log-likelihood of the aligned frames if d = 0, and otherwise a lower bound."""
    joint_model, d = model.joint_model, model.residual_scales
    accumulator = subspace_em.MomentAccumulator(joint_model, statistics)
    y = slice(model.speaker_rank)
    y_first_order, y_second_order = np.zeros(model.speaker_rank), np.zeros((model.speaker_rank, model.speaker_rank))
    z_first_order, z_second_order, z_weighted_second_order, z_cross_moments = np.zeros((4, *d.shape))
    z_factor_moments = np.zeros_like(joint_model.loadings)
    objective_gain, speaker_count = 0.0, 0
    for batch, recording_counts in _split_speaker_batches(statistics, speaker_labels):
        posterior = model.compute_posterior(batch, recording_counts, sweep_count)
        factors, z, z_variances = posterior.factors, posterior.z_means, posterior.z_variances
        second_order = np.concatenate([speaker.compute_covariances() for speaker in posterior.speaker_posteriors])
        second_order += factors[:, :, None] * factors[:, None, :]
        packed_second_order = np.array([pack_symmetric(matrix.T) for matrix in second_order])
        accumulator.add_batch(batch.counts, posterior.residual_sums, factors, packed_second_order)

        start_indices = np.cumsum(recording_counts) - recording_counts
        speaker_count += len(recording_counts)
        y_first_order += factors[start_indices, y].sum(axis=0)
        y_second_order += second_order[start_indices, y, y].sum(axis=0)
        totals = _sum_batch(batch, recording_counts)
        z_first_order += z.sum(axis=0)
        z_second_order += (z**2 + z_variances).sum(axis=0)
        z_weighted_second_order += np.einsum("sc,scd->cd", totals.counts, z**2 + z_variances)
        z_cross_moments += (z * joint_model.whiten_sums(totals).reshape(z.shape)).sum(axis=0)
        weighted_z = batch.counts[:, :, None] * np.repeat(z, recording_counts, axis=0)
        z_factor_moments += np.tensordot(weighted_z, factors, axes=(0, 0))

        projections = joint_model.project_sums(posterior.residual_sums)
        objective_gain += 0.5 * float((projections * factors).sum(dtype=np.float64))
        objective_gain -= 0.5 * sum(speaker.compute_log_determinant() for speaker in posterior.speaker_posteriors)
        objective_gain += 0.5 * float((np.log(z_variances) - z**2 / z_variances).sum(dtype=np.float64))
    return JfaMoments(
        accumulator.build_moments(objective_gain + float((d * z_cross_moments).sum())),
        speaker_count,
        y_first_order,
        y_second_order,
        z_first_order,
        z_second_order,
        z_weighted_second_order,
        z_cross_moments,
        z_factor_moments,
    )


def update_loadings(model: JfaModel, moments: JfaMoments) -> JfaModel:
    """The maximum-likelihood step: v, u and Σ given d, by the i-vector solver; then d given those."""
    d = model.residual_scales
    explained_squares = d * (2 * moments.z_cross_moments - d * moments.z_weighted_second_order)
    joint_model = subspace_em.update_loadings(model.joint_model, moments.joint, explained_squares)
    whitening_ratio = model.joint_model.deviations / joint_model.deviations
    numerator = whitening_ratio * moments.z_cross_moments - np.vecdot(joint_model.loadings, moments.z_factor_moments)
    residual_scales = np.divide(
        numerator,
        moments.z_weighted_second_order,
        out=(whitening_ratio * d).astype(numerator.dtype),
        where=moments.joint.total.counts[:, None] >= MIN_COUNT,
    )
    return replace(model, joint_model=joint_model, residual_scales=residual_scales.astype(d.dtype))


def apply_minimum_divergence(model: JfaModel, moments: JfaMoments) -> JfaModel:
    """Absorb the empirical distributions of y, z and x into m, v, d and u, so that their priors remain N(0, I).

    The component of x that y predicts moves into v. Maximum likelihood alone converges to that very slowly.
    """
    y, x = slice(model.speaker_rank), slice(model.speaker_rank, None)
    mean, covariance = moments.joint.compute_latent_gaussian()
    slope = np.linalg.solve(covariance[y, y], covariance[y, x]).T
    x_covariance = covariance[x, x] - slope @ covariance[y, x]
    return _absorb_prior(model, moments, 0.0, mean[x] - slope @ mean[y], slope, x_covariance)


def update_parameters(model: JfaModel, moments: JfaMoments) -> JfaModel:
    """The M-step."""
    return apply_minimum_divergence(update_loadings(model, moments), moments)


def smooth_residual(model: JfaModel, relevance_factor: float) -> JfaModel:
    """Add the prior variance of MAP adaptation to d².

    v is fitted to the training speakers, so EM underestimates the residual variance of unseen speakers.
    """
    return replace(model, residual_scales=np.sqrt(model.residual_scales**2 + 1 / relevance_factor))


def adapt_parameters(model: JfaModel, moments: JfaMoments, prior_weight: float) -> JfaModel:
    """Step 3: adapt m, v and d to a new population, counting `model` as `prior_weight` speakers. u and Σ are kept."""
    fraction = moments.speaker_count / (moments.speaker_count + prior_weight)
    x_mean = fraction * moments.joint.compute_latent_gaussian()[0][model.speaker_rank :]
    slope = np.zeros((len(x_mean), model.speaker_rank))
    return _absorb_prior(model, moments, prior_weight, x_mean, slope, np.eye(len(x_mean)))


def _absorb_prior(
    model: JfaModel, moments: JfaMoments, prior_weight: float, x_mean: Floats, slope: Floats, x_covariance: Floats
) -> JfaModel:
    """Given y, x is N(x_mean + slope y, x_covariance). The current prior counts as `prior_weight` speakers."""
    total_weight = moments.speaker_count + prior_weight
    y_mean, z_mean = moments.y_first_order / total_weight, moments.z_first_order / total_weight
    yy = (moments.y_second_order + prior_weight * np.eye(len(y_mean))) / total_weight - np.outer(y_mean, y_mean)
    z_variances = (moments.z_second_order + prior_weight) / total_weight - z_mean**2
    xy = slope @ yy
    mean = np.concatenate([y_mean, x_mean + slope @ y_mean])
    covariance = np.block([[yy, xy.T], [xy, x_covariance + xy @ slope.T]])
    joint_model = subspace_em.apply_minimum_divergence(model.joint_model, mean, covariance)
    d = model.residual_scales
    joint_model = replace(joint_model, means=joint_model.means + joint_model.deviations * d * z_mean.astype(d.dtype))
    return replace(model, joint_model=joint_model, residual_scales=d * np.sqrt(z_variances).astype(d.dtype))


def _split_speaker_batches(
    statistics: BaumWelchStatistics, speaker_labels: ArrayLike
) -> Iterator[tuple[BaumWelchStatistics, Integers]]:
    """Yield batches of whole speakers, with each speaker's recording count."""
    _, speaker_indices, recording_counts = np.unique(speaker_labels, return_inverse=True, return_counts=True)
    order = np.argsort(speaker_indices, kind="stable")
    batch_indices = (np.cumsum(recording_counts) - recording_counts) // BATCH_SIZE
    for batch_index in np.unique(batch_indices):
        batch = statistics[order[batch_indices[speaker_indices[order]] == batch_index]]
        batch = replace(batch, sums=batch.sums.astype(batch.counts.dtype, copy=False))
        yield batch, recording_counts[batch_indices == batch_index]


def _sum_batch(batch: BaumWelchStatistics, recording_counts: Integers) -> BaumWelchStatistics:
    return BaumWelchStatistics(sum_groups(batch.counts, recording_counts), sum_groups(batch.sums, recording_counts))
