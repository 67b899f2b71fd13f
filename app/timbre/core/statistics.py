"""Baum-Welch statistics: the sufficient statistics of a recording for the supervector methods (He et al., eq. 11).

C is the number of components, D of features, N of recordings.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from timbre.core.arrays import Floats
from timbre.core.float16 import convert_to_float32
from timbre.core.jit import compile_kernel

_ROUNDING_OFFSET = 0.75  # at this magnitude, the float32 spacing equals the smallest float16 subnormal


class AdditiveStatistics:
    """Mixin that adds two dataclass instances field by field."""

    def __add__(self, other: Self) -> Self:
        return type(self)(*(value + vars(other)[name] for name, value in vars(self).items()))


@dataclass(frozen=True, eq=False)
class BaumWelchStatistics:
    """Uncentered statistics of one recording, or of a stack of recordings with a leading axis N.

    A stack stores only the totals of `squares` and `log_likelihood`: no formula needs them per recording.
    """

    counts: Floats  # (C,) or (N, C)
    sums: Floats  # (C, D) or (N, C, D)
    squares: Floats | None = None  # (C, D); a full-covariance mixture appends the cross products
    log_likelihood: float = 0.0  # under the mixture that aligned the frames

    def __add__(self, other: BaumWelchStatistics) -> BaumWelchStatistics:
        if self.sums.shape != other.sums.shape:
            raise ValueError(f"sums has shape {other.sums.shape}; expected {self.sums.shape}")
        squares = None if self.squares is None or other.squares is None else self.squares + other.squares
        return BaumWelchStatistics(
            self.counts + other.counts, self.sums + other.sums, squares, self.log_likelihood + other.log_likelihood
        )

    def __getitem__(self, indices: Any) -> BaumWelchStatistics:
        """Select recordings of a stack, without the totals. `statistics[None]` is a stack of one recording."""
        return BaumWelchStatistics(self.counts[indices], self.sums[indices])

    def scale_counts(self, factor: float) -> BaumWelchStatistics:
        """Weight every frame by `factor`, to compensate for the correlation between adjacent frames."""
        squares = None if self.squares is None else factor * self.squares
        return BaumWelchStatistics(factor * self.counts, factor * self.sums, squares, factor * self.log_likelihood)

    def sum_recordings(self) -> BaumWelchStatistics:
        """Sum a stack over its recordings, in float64."""
        sums = np.zeros(self.sums.shape[1:])
        for recording_sums in self.sums:
            sums += convert_to_float32(recording_sums)
        return BaumWelchStatistics(self.counts.sum(axis=0, dtype=np.float64), sums, self.squares, self.log_likelihood)

    def whiten_sums(self, means: Floats, deviations: Floats) -> Floats:
        """Return Σ^(-1/2) F, with F centered on `means`."""
        if not self.sums.shape[-2:] == means.shape == deviations.shape or self.counts.shape != self.sums.shape[:-1]:
            raise ValueError(f"sums of shape {self.sums.shape} do not match means of shape {means.shape}")
        whitened = np.empty(self.sums.shape, np.result_type(self.counts, means))
        for index in np.ndindex(self.counts.shape[:-1]):  # one recording fits in the CPU cache
            _whiten_recording(
                self.counts[index], convert_to_float32(self.sums[index]), means, deviations, whitened[index]
            )
        return whitened

    def compute_squared_errors(self, means: Floats) -> Floats:
        """Return (C, D) S of summed statistics, centered on `means`. Without `squares`, a constant is omitted."""
        squares = 0.0 if self.squares is None else self.squares[:, : means.shape[1]]
        return squares - 2 * self.sums * means + self.counts[:, None] * means * means


def stack_statistics(recordings: Iterable[BaumWelchStatistics], dtype: DTypeLike | None = None) -> BaumWelchStatistics:
    """Stack `recordings`. A `dtype` of float16 halves the size of the sums, with negligible rounding error."""
    counts, sums, squares, log_likelihood = [], [], None, 0.0
    for recording in recordings:
        counts.append(recording.counts)
        sums.append(_round_to_float16(recording.sums) if dtype is np.float16 else np.asarray(recording.sums, dtype))
        log_likelihood += recording.log_likelihood
        if recording.squares is not None:
            squares = recording.squares.astype(np.float64) if squares is None else squares + recording.squares
    return BaumWelchStatistics(np.stack(counts), np.stack(sums), squares, log_likelihood)


def _round_to_float16(sums: Floats) -> Floats:
    """Round subnormal values first: NumPy signals each underflow, which makes the conversion ten times slower."""
    return (sums + _ROUNDING_OFFSET - _ROUNDING_OFFSET).astype(np.float16)


@compile_kernel
def _whiten_recording(counts: Floats, sums: Floats, means: Floats, deviations: Floats, whitened: Floats) -> None:
    """Write the whitened `sums` of one recording to `whitened`."""
    for c in range(len(counts)):
        for d in range(means.shape[1]):
            whitened[c, d] = (sums[c, d] - counts[c] * means[c, d]) / deviations[c, d]
