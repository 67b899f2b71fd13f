"""Sample rate conversion with libsoxr: flat to 7.4 kHz at 16 kHz, and no audible aliasing."""

import numpy as np
import soxr

from timbre.core.arrays import Floats
from timbre.core.spectrum import SAMPLE_RATE

_NO_SAMPLES = np.empty(0, np.float32)


def resample_audio(samples: Floats, source_rate: float, target_rate: float) -> Floats:
    """Resample one channel to float32 at `target_rate`, with no delay."""
    samples = np.ascontiguousarray(samples, np.float32)
    return samples if source_rate == target_rate else soxr.resample(samples, source_rate, target_rate)


class Resampler:
    """Resamples one channel to 16 kHz block by block. The sample rate may change between blocks."""

    def __init__(self) -> None:
        self._sample_rate = SAMPLE_RATE
        self._stream: soxr.ResampleStream | None = None

    def resample_block(self, samples: Floats, sample_rate: int) -> Floats:
        if sample_rate != self._sample_rate:
            buffered_samples = self.flush_samples()
            self._sample_rate = sample_rate
            self._stream = None if sample_rate == SAMPLE_RATE else soxr.ResampleStream(sample_rate, SAMPLE_RATE, 1)
            return np.concatenate([buffered_samples, self.resample_block(samples, sample_rate)])
        return self._stream.resample_chunk(samples) if self._stream else samples

    def flush_samples(self) -> Floats:
        stream, self._stream, self._sample_rate = self._stream, None, SAMPLE_RATE
        return stream.resample_chunk(_NO_SAMPLES, last=True) if stream else _NO_SAMPLES
