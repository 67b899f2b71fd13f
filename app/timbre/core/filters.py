"""Zero-phase filtering in the frequency domain."""

import numpy as np
from scipy import fft

from timbre.core.arrays import Floats
from timbre.core.spectrum import BIN_FREQUENCIES_HZ, SAMPLE_RATE


def apply_filter(samples: Floats, gains: Floats) -> Floats:
    """Filter `samples` with the amplitude response `gains`, given at `BIN_FREQUENCIES_HZ`."""
    fft_size = fft.next_fast_len(len(samples), real=True)
    spectrum = fft.rfft(samples, fft_size)
    frequencies_hz = np.linspace(0, SAMPLE_RATE / 2, len(spectrum))
    spectrum *= np.interp(frequencies_hz, BIN_FREQUENCIES_HZ, gains).astype(np.float32)
    return fft.irfft(spectrum, fft_size)[: len(samples)]
