"""FLAC encoding of enrollment audio."""

import io

import numpy as np
import soundfile

from timbre.core.arrays import Floats
from timbre.core.spectrum import SAMPLE_RATE

_MIN_PEAK = 1 / 8


def encode_flac(samples: Floats) -> bytes:
    """Encode one 16 kHz channel in 16 bits. Quiet audio is amplified by a power of two to limit quantization noise."""
    peak = float(np.abs(samples).max(initial=0))
    gain = 2.0 ** np.ceil(np.log2(_MIN_PEAK / peak)) if 0 < peak < _MIN_PEAK else 1.0
    pcm_samples = np.rint(samples * np.float32(32768 * gain)).clip(-32768, 32767).astype(np.int16)
    file = io.BytesIO()
    soundfile.write(file, pcm_samples, SAMPLE_RATE, format="FLAC")
    return file.getvalue()
