"""The supervector model μ = m + T w of He et al., shared by i-vectors and joint factor analysis.

C is the number of components, D of features, R the rank of T, N the number of recordings, P = R(R+1)/2.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from timbre.core.arrays import Floats
from timbre.core.quantization import MAX_MATVEC_BATCH_SIZE, QuantizedMatrix
from timbre.core.statistics import BaumWelchStatistics
from timbre.core.symmetric import (
    Cholesky,
    compute_packed_outer,
    get_diagonal_indices,
    get_packed_length,
    pack_symmetric,
    solve_packed_systems,
)

BATCH_SIZE = 256  # recordings that share one read of the Gram matrices


@dataclass(frozen=True, eq=False)
class FactorAnalysisModel:
    means: Floats  # (C, D) m
    variances: Floats  # (C, D) Σ
    loadings: Floats  # (C, D, R) Σ^(-1/2) T
    prior_mean: Floats  # (R,) μ_w
    prior_variances: Floats  # (R,) Σ_w, kept diagonal by rotating T

    @classmethod
    def from_loadings(cls, means: Floats, variances: Floats, loadings: Floats) -> FactorAnalysisModel:
        """Build a model with the standard normal prior on w."""
        ones = np.ones(loadings.shape[2], loadings.dtype)
        return cls(means, variances, loadings, np.zeros_like(ones), ones)

    @property
    def rank(self) -> int:
        return self.loadings.shape[2]

    @cached_property
    def deviations(self) -> Floats:
        return np.sqrt(self.variances)

    @cached_property
    def grams(self) -> Floats:
        """(C, P) T_cᵀ Σ_c⁻¹ T_c."""
        grams = np.empty((len(self.loadings), get_packed_length(self.rank)), self.loadings.dtype)
        for gram, block in zip(grams, self.loadings, strict=True):
            gram[:] = _compute_gram(block)
        return grams

    @cached_property
    def _projection(self) -> Floats:
        """(C, D, R) from the result of `whiten_sums` to Tᵀ Σ⁻¹ F."""
        return self.loadings

    @cached_property
    def _column_norms(self) -> Floats:
        return np.sqrt(np.einsum("cdr,cdr->r", self.loadings, self.loadings)) + np.float32(1e-8)

    @cached_property
    def _quantized_grams(self) -> QuantizedMatrix:
        grams = (_compute_gram(block)[None] for block in self.loadings)
        return QuantizedMatrix.from_row_blocks(grams, len(self.loadings), compute_packed_outer(self._column_norms))

    @cached_property
    def _quantized_loadings(self) -> QuantizedMatrix:
        return QuantizedMatrix.from_row_blocks(self._projection, self.means.size, self._column_norms)

    def whiten_sums(self, statistics: BaumWelchStatistics) -> Floats:
        """Return (N, C·D) Σ^(-1/2) F."""
        return statistics.whiten_sums(self.means, self.deviations).reshape(len(statistics.counts), -1)

    def project_sums(self, whitened_sums: Floats) -> Floats:
        """Return (N, R) Tᵀ Σ⁻¹ F."""
        return whitened_sums @ self._projection.reshape(-1, self.rank)

    def compute_offsets(self, factors: Floats) -> Floats:
        """Return (N, C, D) Σ^(-1/2) T w."""
        return (factors @ self.loadings.reshape(-1, self.rank).T).reshape(len(factors), *self.means.shape)

    def compute_posteriors(self, counts: Floats, whitened_sums: Floats) -> Iterator[tuple[Cholesky, Floats]]:
        """Yield both sides of eq. 17 per recording: the precision of w, and the precision times the mean of w."""
        precisions, linear_terms = self._add_prior(counts @ self.grams, self.project_sums(whitened_sums))
        return zip(map(Cholesky, precisions), linear_terms, strict=True)

    def estimate_factors(self, statistics: BaumWelchStatistics) -> Floats:
        """Return the posterior means of w (eq. 17) to about four digits: (N, R) for a stack, (R,) for one recording."""
        if statistics.counts.ndim == 1:
            return self.estimate_factors(statistics[None])[0]
        project = (
            self._quantized_loadings.combine_rows
            if len(statistics.counts) <= MAX_MATVEC_BATCH_SIZE
            else self.project_sums
        )
        systems = (
            (self._quantized_grams.combine_rows(batch.counts), project(self.whiten_sums(batch)))
            for batch in split_batches(statistics)
        )
        return np.concatenate([solve_packed_systems(*self._add_prior(*system)) for system in systems])

    def _add_prior(self, precisions: Floats, linear_terms: Floats) -> tuple[Floats, Floats]:
        precisions[:, get_diagonal_indices(self.rank)] += 1 / self.prior_variances
        return precisions, linear_terms + self.prior_mean / self.prior_variances


@dataclass(frozen=True, eq=False)
class FullCovarianceFactorModel(FactorAnalysisModel):
    """For estimating w only: Σ⁻¹ = L Lᵀ, `loadings` is Lᵀ T, and `variances` is all ones."""

    whitening_matrices: Floats  # (C, D, D) L

    @cached_property
    def _projection(self) -> Floats:
        return self.whitening_matrices @ self.loadings


def _compute_gram(block: Floats) -> Floats:
    return pack_symmetric((block.T @ block.copy()).T)  # the copy avoids NumPy's slower symmetric product


def split_batches(statistics: BaumWelchStatistics) -> Iterator[BaumWelchStatistics]:
    """Split stacked `statistics` into nearly equal batches of at most `BATCH_SIZE` recordings."""
    recording_count = len(statistics.counts)
    batch_size = -(-recording_count // -(-recording_count // BATCH_SIZE))
    return (statistics[start : start + batch_size] for start in range(0, recording_count, batch_size))
