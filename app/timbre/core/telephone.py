"""Telephone channel simulation: a band-pass filter, G.711 companding noise and a 4 kHz bandwidth limit."""

import numpy as np

from timbre.core.arrays import Floats
from timbre.core.filters import apply_filter
from timbre.core.spectrum import BIN_FREQUENCIES_HZ

NARROWBAND_GAINS = (1 / (1 + (BIN_FREQUENCIES_HZ / 3850) ** 60) + 1e-12).astype(np.float32)
COMPANDING_NOISE = 10 ** (-38 / 20)  # G.711 quantization noise, relative to the amplitude of each sample


def compute_telephone_gains(low_hz: float = 300, high_hz: float = 3400, order: int = 4) -> Floats:
    """Return the amplitude response of a telephone line at `BIN_FREQUENCIES_HZ`."""
    frequencies_hz = np.maximum(BIN_FREQUENCIES_HZ, 1)
    high_pass_gains = (1 + (low_hz / frequencies_hz) ** (2 * order)) ** -0.5
    return high_pass_gains * (1 + (frequencies_hz / high_hz) ** (4 * order)) ** -0.5


def sample_telephone_gains(rng: np.random.Generator) -> Floats:
    """Return the amplitude response of a telephone line with random cutoff frequencies and filter order."""
    return compute_telephone_gains(rng.uniform(100, 350), rng.uniform(3200, 3900), int(rng.integers(2, 7)))


def sample_band_limit_gains(frequencies_hz: Floats, rng: np.random.Generator) -> Floats:
    """Return the power response at `frequencies_hz` of a random band-pass channel, 80% of the time a telephone's."""
    low_hz = rng.uniform(50, 400)
    high_hz = rng.uniform(3000, 3900) if rng.random() < 0.8 else rng.uniform(2500, 7000)
    gains = 1 / (1 + (low_hz / frequencies_hz) ** 8) / (1 + (frequencies_hz / high_hz) ** rng.uniform(15, 80))
    return gains.astype(np.float32)


def simulate_telephone_channel(samples: Floats, rng: np.random.Generator, gains: Floats | None = None) -> Floats:
    """Pass 16 kHz `samples` through a line with the amplitude response `gains`, by default 300 to 3400 Hz.

    Stored embeddings depend on the exact output for the default `gains`.
    """
    narrowband = apply_filter(samples, (compute_telephone_gains() if gains is None else gains) * NARROWBAND_GAINS)
    # The noise power is doubled because the final filter removes the half that is above 4 kHz.
    narrowband *= 1 + 2**0.5 * COMPANDING_NOISE * rng.standard_normal(len(narrowband), np.float32)
    return apply_filter(narrowband, NARROWBAND_GAINS)


def simulate_telephone_spectrum(power: Floats, rng: np.random.Generator, gains: Floats) -> Floats:
    """Approximate `simulate_telephone_channel` on a (T, 257) power spectrum, which avoids the FFTs."""
    power = power * np.square(gains, dtype=np.float32)
    noise = rng.standard_exponential(power.shape, np.float32) * power.sum(axis=1, keepdims=True)
    return (power + noise * (2 * COMPANDING_NOISE**2 / power.shape[1])) * NARROWBAND_GAINS
