"""The short-time power spectrum shared by voice activity detection, quality measures and feature extraction."""

from functools import cache

import numpy as np
from scipy import fft

from timbre.core.arrays import Floats
from timbre.core.jit import compile_kernel

SAMPLE_RATE = 16_000
FRAME_LENGTH = 400
FRAME_SHIFT = 160
FFT_SIZE = 512
FRAMES_PER_SECOND = SAMPLE_RATE // FRAME_SHIFT
BIN_FREQUENCIES_HZ = np.arange(FFT_SIZE // 2 + 1) * SAMPLE_RATE / FFT_SIZE

_BLOCK_FRAMES = 128  # sized so that the temporary arrays stay in the CPU cache
_WINDOW_FUNCTION = np.hanning(FRAME_LENGTH + 2)[1:-1].astype(np.float32)


def compute_power_spectrum(samples: Floats) -> Floats:
    """Return the (T, 257) power of 25 ms frames every 10 ms, each with its mean subtracted."""
    samples = np.require(samples, requirements=["C", "W"])  # one array type, so one compilation
    power = np.empty((max(0, 1 + (len(samples) - FRAME_LENGTH) // FRAME_SHIFT), len(BIN_FREQUENCIES_HZ)), samples.dtype)
    padded_frames = np.zeros((_BLOCK_FRAMES, FFT_SIZE), samples.dtype)
    for start in range(0, len(power), _BLOCK_FRAMES):
        block = power[start : start + _BLOCK_FRAMES]
        windowed_frames = padded_frames[: len(block)]
        _extract_windowed_frames(samples[start * FRAME_SHIFT :], windowed_frames)
        write_frame_powers(windowed_frames, block)
    return power


def write_frame_powers(frames: Floats, power: Floats) -> None:
    """Write the squared DFT magnitudes of (T, N) `frames` to the contiguous (T, N / 2 + 1) `power`."""
    _compute_squared_magnitudes(fft.rfft(frames).ravel().view(frames.dtype), power.ravel())


@compile_kernel
def _extract_windowed_frames(samples: Floats, frames: Floats) -> None:
    for index in range(len(frames)):
        frame, frame_samples = frames[index], samples[index * FRAME_SHIFT : index * FRAME_SHIFT + FRAME_LENGTH]
        total = samples.dtype.type(0)
        for i in range(FRAME_LENGTH):
            total += frame_samples[i]
        mean = samples.dtype.type(total / FRAME_LENGTH)
        for i in range(FRAME_LENGTH):
            frame[i] = (frame_samples[i] - mean) * _WINDOW_FUNCTION[i]


@compile_kernel
def _compute_squared_magnitudes(real_and_imaginary: Floats, power: Floats) -> None:
    for i in range(len(power)):
        power[i] = real_and_imaginary[2 * i] ** 2 + real_and_imaginary[2 * i + 1] ** 2


@cache
def build_mel_filters(band_count: int, low_hz: float, high_hz: float, speed: float = 1.0) -> Floats:
    """Return (257, band_count) triangular mel filters. `speed` warps the frequency axis like speed perturbation."""
    return build_triangular_filters(BIN_FREQUENCIES_HZ * speed, band_count, low_hz, high_hz)


def build_triangular_filters(frequencies_hz: Floats, band_count: int, low_hz: float, high_hz: float) -> Floats:
    """Return read-only (frequencies, band_count) filters, equally spaced on the mel scale."""
    mels = np.log1p(frequencies_hz / 700)
    edges = np.linspace(np.log1p(low_hz / 700), np.log1p(high_hz / 700), band_count + 2)
    distance = np.abs(mels[:, None] - edges[1:-1]) / (edges[1] - edges[0])
    filters = np.maximum(0, 1 - distance).astype(np.float32)
    filters.flags.writeable = False
    return filters
