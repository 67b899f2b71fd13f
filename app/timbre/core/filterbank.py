"""Log mel filterbank features with Kaldi's defaults and no dither: the input of speaker embedding networks."""

from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from timbre.core.arrays import Floats, Integers
from timbre.core.spectrum import FFT_SIZE, FRAME_LENGTH, FRAME_SHIFT, SAMPLE_RATE, build_mel_filters

WindowFunction = Literal["hamming", "povey"]

_WINDOW_FUNCTIONS = {
    "hamming": np.hamming(FRAME_LENGTH).astype(np.float32),
    "povey": (np.hanning(FRAME_LENGTH) ** 0.85).astype(np.float32),
}
_PRE_EMPHASIS = 0.97
_LOW_FREQUENCY_HZ = 20.0
_ENERGY_FLOOR = np.finfo(np.float32).eps


def extract_centered_frames(samples: Floats, frame_indices: Integers) -> Floats:
    """Return the (N, 400) frames at `frame_indices`, each with its mean subtracted."""
    frames = sliding_window_view(samples, FRAME_LENGTH)[frame_indices * FRAME_SHIFT]
    return frames - frames.mean(axis=1, keepdims=True)


def compute_log_filterbank(frames: Floats, band_count: int, window_function: WindowFunction) -> Floats:
    """Return (N, band_count) log mel energies of zero-mean `frames`."""
    previous_samples = np.concatenate([frames[:, :1], frames[:, :-1]], axis=1)
    spectrum = fft.rfft((frames - _PRE_EMPHASIS * previous_samples) * _WINDOW_FUNCTIONS[window_function], FFT_SIZE)
    return np.log(
        np.maximum(
            np.abs(spectrum) ** 2 @ build_mel_filters(band_count, _LOW_FREQUENCY_HZ, SAMPLE_RATE / 2), _ENERGY_FLOOR
        )
    )
