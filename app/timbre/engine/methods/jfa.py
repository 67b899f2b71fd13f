"""Joint factor analysis (Hu; formulas after Kenny, 2005): a recording's supervector is m + v y + d z + u x.

y and z depend on the speaker, x on the recording. C is the number of Gaussians, D of features, N of recordings,
S of speakers; Rs and Rc are the ranks of v and u, and R their sum. Supervectors are whitened by Σ.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from timbre.core.arrays import Floats, Integers
from timbre.core.statistics import BaumWelchStatistics
from timbre.core.subspace import FactorAnalysisModel
from timbre.core.symmetric import Cholesky, pack_symmetric, unpack_symmetric
from timbre.engine.methods.supervector import MAX_TEMPORARY_ELEMENTS, SupervectorMethod
from timbre.engine.speaker_embedding import SpeakerEmbedding


class SpeakerPosterior:
    """The joint Gaussian posterior of one speaker's y and each recording's x, by block elimination of each x."""

    def __init__(self, precisions: Floats, speaker_rank: int) -> None:
        """`precisions` are the recordings' packed [v u]ᵀ Z Σ⁻¹ [v u]."""
        y, x = slice(speaker_rank), slice(speaker_rank, None)
        blocks = np.array([unpack_symmetric(precision) for precision in precisions])
        identity = np.eye(blocks.shape[1], dtype=blocks.dtype)
        self._channel_precisions = [Cholesky(pack_symmetric(block[x, x] + identity[x, x])) for block in blocks]
        self._gains = self._solve_channel_systems(blocks[:, x, y])  # (recordings, Rc, Rs) −∂E[x | y] / ∂y
        schur_complement = identity[y, y] + (blocks[:, y, y] - blocks[:, y, x] @ self._gains).sum(axis=0)
        self._speaker_precision = Cholesky(pack_symmetric(schur_complement))

    def compute_means(self, projections: Floats) -> Floats:
        """Return (recordings, R) E[(y, x)], from each recording's [v u]ᵀ Σ⁻¹ F."""
        y_projections, x_projections = np.split(projections, [self._gains.shape[2]], axis=1)
        y = self._speaker_precision.solve_system(y_projections.sum(axis=0) - np.tensordot(x_projections, self._gains))
        x = self._solve_channel_systems(x_projections) - self._gains @ y
        return np.hstack([np.tile(y, (len(x), 1)), x])

    def compute_covariances(self) -> Floats:
        """Return (recordings, R, R) covariances of (y, x)."""
        yy = unpack_symmetric(self._speaker_precision.compute_packed_inverse())
        xy = -self._gains @ yy
        inverses = [unpack_symmetric(precision.compute_packed_inverse()) for precision in self._channel_precisions]
        xx = np.array(inverses) - xy @ self._gains.mT
        return np.block([[np.tile(yy, (len(xx), 1, 1)), xy.mT], [xy, xx]])

    def compute_log_determinant(self) -> float:
        """Return the log-determinant of the joint precision."""
        precisions = self._speaker_precision, *self._channel_precisions
        return sum(precision.compute_log_determinant() for precision in precisions)

    def _solve_channel_systems(self, right_sides: Floats) -> Floats:
        return np.array(list(map(Cholesky.solve_system, self._channel_precisions, right_sides, strict=True)))


@dataclass(frozen=True, eq=False)
class JfaPosterior:
    """Exact in (y, x) given the mean of z, and factorized between (y, x) and z. With d = 0 it is exact."""

    speaker_posteriors: list[SpeakerPosterior]
    factors: Floats  # (N, R) E[(y, x)]
    z_means: Floats  # (S, C, D)
    z_variances: Floats  # (S, C, D)
    residual_sums: Floats  # (N, C·D) F − Z d z


@dataclass(frozen=True, eq=False)
class JfaModel:
    joint_model: FactorAnalysisModel  # m, Σ and [v u]
    speaker_rank: int
    residual_scales: Floats  # (C, D) d
    sweep_count: int = 4  # alternations between (y, x) and z in a posterior

    @cached_property
    def channel_model(self) -> FactorAnalysisModel:
        """m, Σ and u only."""
        loadings = np.ascontiguousarray(self.joint_model.loadings[:, :, self.speaker_rank :])
        return FactorAnalysisModel.from_loadings(self.joint_model.means, self.joint_model.variances, loadings)

    def compute_posterior(
        self, statistics: BaumWelchStatistics, recording_counts: Integers, sweep_count: int | None = None
    ) -> JfaPosterior:
        """`statistics` holds `recording_counts[0]` recordings of the first speaker, then those of the next, etc."""
        boundaries = np.cumsum(recording_counts)[:-1]
        counts, whitened = statistics.counts[:, :, None], self.joint_model.whiten_sums(statistics)
        speaker_posteriors = [
            SpeakerPosterior(precisions, self.speaker_rank)
            for precisions in np.split(statistics.counts @ self.joint_model.grams, boundaries)
        ]

        def estimate_factors(whitened_sums: Floats) -> Floats:
            projections = np.split(self.joint_model.project_sums(whitened_sums), boundaries)
            return np.vstack(list(map(SpeakerPosterior.compute_means, speaker_posteriors, projections, strict=True)))

        z_variances = 1 / (1 + sum_groups(counts, recording_counts) * self.residual_scales**2)
        sums = whitened.reshape(statistics.sums.shape)
        factors = estimate_factors(whitened)
        for _ in range(sweep_count or self.sweep_count):
            speaker_sums = sum_groups(sums - counts * self.joint_model.compute_offsets(factors), recording_counts)
            z_means = self.residual_scales * z_variances * speaker_sums
            residual_offsets = np.repeat(self.residual_scales * z_means, recording_counts, axis=0)
            residual_sums = (sums - counts * residual_offsets).reshape(whitened.shape)
            factors = estimate_factors(residual_sums)
        return JfaPosterior(speaker_posteriors, factors, z_means, z_variances, residual_sums)

    def estimate_speaker(self, statistics: BaumWelchStatistics) -> tuple[Floats, Floats]:
        """Hu's step 4: return the posterior means of y and of the (C, D) offset v y + d z of one speaker."""
        posterior = self.compute_posterior(statistics, np.array([len(statistics.counts)]))
        y = posterior.factors[0, : self.speaker_rank]
        return y, self.joint_model.loadings[:, :, : self.speaker_rank] @ y + self.residual_scales * posterior.z_means[0]

    def compute_linear_scores(self, offsets: Floats, probes: BaumWelchStatistics) -> Floats:
        """Return `compute_exact_scores` to first order in the (templates, C, D) offsets (Glembek et al., 2009)."""
        return self._compute_linear_terms(offsets, probes)[0] / probes.counts.sum(axis=1)

    def compute_exact_scores(self, offsets: Floats, probes: BaumWelchStatistics) -> Floats:
        """Hu's step 5: return (templates, probes) log-likelihood ratios per frame, with x integrated out."""
        scores, precisions = self._compute_linear_terms(offsets, probes)
        scores -= 0.5 * np.vecdot(offsets, offsets) @ probes.counts.T
        component_count, _, rank = self.channel_model.loadings.shape
        block_size = max(1, MAX_TEMPORARY_ELEMENTS // (rank * max(component_count, len(precisions))))
        for start in range(0, len(offsets), block_size):
            block = slice(start, start + block_size)
            # uᵀ Z (v y + d z): the projection of each speaker offset onto the channel subspace
            component_projections = offsets[block].swapaxes(0, 1) @ self.channel_model.loadings
            for index, projections in enumerate(np.tensordot(probes.counts, component_projections, axes=1)):
                scores[block, index] += 0.5 * np.vecdot(projections, precisions[index].solve_system(projections.T).T)
        return scores / probes.counts.sum(axis=1)

    def _compute_linear_terms(self, offsets: Floats, probes: BaumWelchStatistics) -> tuple[Floats, list[Cholesky]]:
        """Return the score terms that are linear in `offsets`, and each probe's posterior precision of x."""
        whitened = self.channel_model.whiten_sums(probes)
        posteriors = list(self.channel_model.compute_posteriors(probes.counts, whitened))
        x = np.array([precision.solve_system(linear_term) for precision, linear_term in posteriors])
        whitened -= (probes.counts[:, :, None] * self.channel_model.compute_offsets(x)).reshape(whitened.shape)
        return offsets.reshape(len(offsets), -1) @ whitened.T, [precision for precision, _ in posteriors]


@dataclass(frozen=True, eq=False)
class JfaMethod(SupervectorMethod):
    jfa_model: JfaModel
    use_linear_scoring: bool

    def estimate_offset(self, statistics: BaumWelchStatistics) -> Floats:
        return self.jfa_model.estimate_speaker(statistics)[1]

    def export_embedding(self, embedding: SpeakerEmbedding) -> Floats:
        """Return the speaker factors y."""
        return self.jfa_model.estimate_speaker(self._unpack_statistics([embedding]))[0]

    def _score_statistics(self, offsets: Floats, probes: BaumWelchStatistics) -> Floats:
        score_offsets = (
            self.jfa_model.compute_linear_scores if self.use_linear_scoring else self.jfa_model.compute_exact_scores
        )
        return score_offsets(offsets, probes)


def sum_groups(rows: Floats, group_sizes: Integers) -> Floats:
    """Return the sum of the first `group_sizes[0]` rows, of the next `group_sizes[1]`, and so on."""
    return np.array([group.sum(axis=0) for group in np.split(rows, np.cumsum(group_sizes)[:-1])])
