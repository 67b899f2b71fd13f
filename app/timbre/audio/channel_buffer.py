"""Conversion of one channel from source samples to 16 kHz samples."""

import numpy as np

from timbre.audio.limits import validate_finite
from timbre.audio.resampling import Resampler
from timbre.core.arrays import Floats
from timbre.core.intervals import find_intervals

_NEGLIGIBLE_OFFSET = 1e-3  # relative to the peak
_PADDING_SECONDS = 0.002  # in a signal with a DC offset, an interval of zeros this long is padding
_CLIPPING_LEVEL = 0.9999  # relative to the peak: includes both 32767 and -32768
_MIN_PEAK = 2.0**-10  # 32 quantization steps in 16 bits


class ChannelBuffer:
    """Measures clipping on the source samples, removes their DC offset and resamples them."""

    def __init__(self) -> None:
        self._resampler = Resampler()
        self._output = bytearray()  # grows in place; concatenating blocks would need twice the memory
        self._block_peaks: list[tuple[float, int]] = []  # per block: the peak and the clipped sample count
        self._sum = 0.0
        self._nonzero_count = 0  # zeros are excluded, so that padding affects neither offset nor clipping

    def append_samples(self, samples: Floats, sample_rate: int) -> None:
        magnitudes = np.abs(samples)
        peak = float(magnitudes.max())
        validate_finite(peak)
        if peak:
            is_at_peak = magnitudes >= _CLIPPING_LEVEL * peak
            is_clipped = (is_at_peak[1:] & is_at_peak[:-1]).any()
            self._block_peaks.append((peak, int(np.count_nonzero(is_at_peak)) if is_clipped else 0))
            self._nonzero_count += int(np.count_nonzero(magnitudes > 0))
            self._sum += float(np.einsum("n->", samples))
        offset, centered = self._compute_dc_offset(), samples
        if peak and abs(offset) > _NEGLIGIBLE_OFFSET * peak:
            centered = _remove_dc_offset(samples, offset, round(_PADDING_SECONDS * sample_rate))
        self._output += self._resampler.resample_block(centered, sample_rate).data

    def finalize_samples(self) -> Floats:
        """Return all samples at 16 kHz. They are peak-normalized only if the source scale was not ±1."""
        self._output += self._resampler.flush_samples().data
        samples = np.frombuffer(self._output, np.float32)
        peak = float(max(samples.max(initial=0), -samples.min(initial=0)))
        if peak > 1 or (peak and self._compute_source_peak() < _MIN_PEAK):
            samples /= np.float32(peak)
        return samples

    def compute_clipping(self) -> float:
        """Return the clipped fraction, relative to the source's peak so that later attenuation does not hide it."""
        peak = self._compute_source_peak()
        if peak - abs(self._compute_dc_offset()) < _MIN_PEAK:
            return 0.0
        return sum(count for level, count in self._block_peaks if level >= _CLIPPING_LEVEL * peak) / self._nonzero_count

    def _compute_dc_offset(self) -> float:
        return self._sum / max(self._nonzero_count, 1)

    def _compute_source_peak(self) -> float:
        return max((level for level, _ in self._block_peaks), default=0.0)


def _remove_dc_offset(samples: Floats, offset: float, min_padding_length: int) -> Floats:
    """Subtract `offset` except from zero padding, where it would create a discontinuity."""
    centered = samples - np.float32(offset)
    zero_intervals = find_intervals(samples == 0)
    for start, end in zero_intervals[zero_intervals[:, 1] - zero_intervals[:, 0] >= min_padding_length].tolist():
        centered[start:end] = 0
    return centered
