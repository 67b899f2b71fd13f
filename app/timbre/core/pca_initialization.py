"""Initialization of subspace EM: probabilistic PCA of the supervectors, by randomized subspace iteration.

Start from `sample_random_basis`. Two or three times, sum `accumulate_sketch` over the data and call `compute_basis`
on the sum. Then call `build_model` on the last sum. Dimension letters are defined in `subspace`.
"""

from dataclasses import dataclass

import numpy as np

from timbre.core.arrays import Floats
from timbre.core.gmm import Gmm
from timbre.core.statistics import AdditiveStatistics, BaumWelchStatistics
from timbre.core.subspace import FactorAnalysisModel, split_batches

_COUNT_OFFSET = 1.0  # downweights components with a count near zero
_MIN_SIGNAL_FRACTION = 0.1  # floor relative to each eigenvalue, since a zero direction is a fixed point of EM


@dataclass(frozen=True, eq=False)
class PcaSketch(AdditiveStatistics):
    """Sums over the supervectors s = Σ^(-1/2) F / √Z, which have the same noise variance in every component."""

    product: Floats  # (C·D, R) Σ s sᵀ times the basis
    gains: Floats  # (C,) Σ of the squared factor by which s scales T w
    energy: float  # Σ sᵀ s
    recording_count: int

    def compute_basis(self) -> Floats:
        return self._compute_principal_axes()[0]

    def build_model(self, ubm: Gmm) -> FactorAnalysisModel:
        """Return the PPCA solution (Tipping and Bishop 1999), W = U (Λ − σ² I)^½, rescaled to one frame."""
        axes, variances = self._compute_principal_axes()
        noise_variance = (self.energy / self.recording_count - variances.sum()) / max(len(axes) - len(variances), 1)
        signal_variances = np.maximum(variances - noise_variance, _MIN_SIGNAL_FRACTION * variances)
        gains = np.sqrt((self.gains + _COUNT_OFFSET) / self.recording_count)
        axes *= np.sqrt(signal_variances).astype(axes.dtype)
        loadings = axes.reshape(*ubm.means.shape, -1)
        loadings /= gains[:, None, None].astype(axes.dtype)
        return FactorAnalysisModel.from_loadings(ubm.means, ubm.variances, loadings)

    def _compute_principal_axes(self) -> tuple[Floats, Floats]:
        """Return the left singular vectors of `product` and the variance along each, in descending order."""
        product = self.product / self.recording_count
        eigenvalues, rotation = np.linalg.eigh((product.T @ product).astype(np.float64))
        float_info = np.finfo(product.dtype)
        variances = np.sqrt(np.maximum(eigenvalues[::-1], float_info.eps * max(eigenvalues[-1], float_info.eps)))
        return product @ (rotation[:, ::-1] / variances).astype(product.dtype), variances


def sample_random_basis(ubm: Gmm, rank: int, rng: np.random.Generator) -> Floats:
    supervector_size = ubm.means.size
    return (rng.standard_normal((supervector_size, rank), np.float32) / supervector_size**0.5).astype(
        ubm.means.dtype, copy=False
    )


def accumulate_sketch(ubm: Gmm, basis: Floats, statistics: BaumWelchStatistics) -> PcaSketch:
    """Make one pass over the stacked `statistics`."""
    product, energy = np.zeros_like(basis), 0.0
    for batch in split_batches(statistics):
        whitened = batch.whiten_sums(ubm.means, ubm.deviations)
        whitened /= np.sqrt(batch.counts + _COUNT_OFFSET)[:, :, None]
        supervectors = whitened.reshape(len(whitened), -1)
        product += supervectors.T @ (supervectors @ basis)
        energy += float(np.vecdot(supervectors, supervectors).sum(dtype=np.float64))
    gains = (np.square(statistics.counts, dtype=np.float64) / (statistics.counts + _COUNT_OFFSET)).sum(axis=0)
    return PcaSketch(product, gains, energy, len(statistics.counts))
