"""Detection and repair of samples whose declared encoding is wrong, such as mu-law bytes labeled as 8-bit PCM.

A wrong encoding makes the spectrum nearly flat. The source bytes are recovered from the decoded samples and decoded
with each other encoding; the declaration is wrong if one of them has a much higher linear prediction gain.
"""

import io
from dataclasses import replace
from functools import cache

import numpy as np
from scipy import fft

from timbre.audio.blocks import SampleBlock
from timbre.audio.raw_pcm import PcmEncoding, PcmFormat
from timbre.core.arrays import Floats, Integers
from timbre.core.spectrum import SAMPLE_RATE
from timbre.errors import UnreadableAudio

_MULAW, _ALAW = PcmEncoding("ULAW", 1), PcmEncoding("ALAW", 1)
_INT16, _INT32 = PcmEncoding("PCM_16", 2), PcmEncoding("PCM_32", 4)
_SWAPPED_INT16, _FLOAT32 = PcmEncoding("PCM_16", 2, "BIG"), PcmEncoding("FLOAT", 4)
_ENCODING_NAMES = {
    PcmEncoding("PCM_U8", 1): "8-bit PCM",
    PcmEncoding("PCM_S8", 1): "8-bit PCM of the opposite signedness",
    _MULAW: "mu-law",
    _ALAW: "A-law",
    _INT16: "16-bit PCM",
    _SWAPPED_INT16: "16-bit PCM in the opposite byte order",
    PcmEncoding("PCM_24", 3): "24-bit PCM",
    _INT32: "32-bit PCM",
    _FLOAT32: "32-bit float",
}
_BYTE_ENCODINGS = [PcmEncoding(subtype, 1) for subtype in ("PCM_U8", "ULAW", "ALAW")]
_MIN_WIDE_RMS = 0.15  # misread 16- and 32-bit samples are close to uniform over the full scale
_MIN_MISREAD_PCM_RMS = 0.05  # linear PCM is loud, even in silence, when it is read with another one-byte encoding
_MAX_MISREAD_GAIN_DB = 10.0
_MIN_IMPROVEMENT_DB = 2.0
_FRAME_LENGTH = 256
_FRAME_COUNT = 48
_EXCERPT_LENGTH = 12 * _FRAME_LENGTH  # source samples; whole samples of every candidate width
_EXCERPT_COUNT = 16


def repair_mislabeled_block(block: SampleBlock) -> SampleBlock:
    """Decode `block` again if its declared encoding is wrong. Raise `UnreadableAudio` if the repair is ambiguous."""
    samples = block.samples
    if samples.shape[1] < _EXCERPT_LENGTH or (declared := _infer_encoding(samples)) is None:
        return block
    starts = np.linspace(0, samples.shape[1] - _EXCERPT_LENGTH, _EXCERPT_COUNT).astype(int) // 12 * 12
    excerpts = np.concatenate([samples[:, start : start + _EXCERPT_LENGTH] for start in starts], axis=1)
    declared_gain = _compute_prediction_gain(excerpts)
    if declared_gain > _MAX_MISREAD_GAIN_DB:
        return block
    # float32 holds only 24 bits of a 32-bit sample, and the lost byte would look like structure at other widths.
    candidates = [_FLOAT32] if declared == _INT32 else list(_ENCODING_NAMES)
    if declared.sample_bytes == 1 and np.sqrt(np.mean(excerpts**2)) < _MIN_MISREAD_PCM_RMS:
        candidates = [_MULAW, _ALAW]
    content = _encode_samples(excerpts, declared)
    gains = {
        (encoding, byte_offset): _compute_prediction_gain(_decode_bytes(content[byte_offset:], encoding, len(samples)))
        for encoding in candidates
        for byte_offset in ((0, 1) if encoding == _INT16 else (0,))  # an odd-length header misaligns the samples
    }
    actual, byte_offset = max(gains, key=gains.__getitem__)
    if gains[actual, byte_offset] < declared_gain + _MIN_IMPROVEMENT_DB:
        return block
    # A wrong sample width makes the declared sample rate doubtful too, and mu-law decodes two bytes to the same value.
    if actual.sample_bytes != declared.sample_bytes or declared == _MULAW:
        raise UnreadableAudio(
            f"The samples are declared as {_ENCODING_NAMES[declared]} but are encoded as {_ENCODING_NAMES[actual]}. "
            "Correct the bits per sample and the encoding in the header or media type."
        )
    repaired = _decode_bytes(_encode_samples(samples, declared)[byte_offset:], actual, len(samples))
    return replace(block, samples=repaired)


def _infer_encoding(samples: Floats) -> PcmEncoding | None:
    """Return the narrowest encoding that represents `samples` exactly, or None if they cannot be misread bytes."""
    subset = samples[:, :: samples.shape[1] // _FRAME_LENGTH | 1]
    if not 0 < np.abs(subset).max() <= 1:
        return None
    values = subset * 32768
    is_int16 = (values == np.rint(values)).all()
    if is_int16:
        for encoding in _BYTE_ENCODINGS:
            if (_build_code_table(encoding)[values.astype(int)] >= 0).all():
                return encoding
    if subset.std() < _MIN_WIDE_RMS:
        return None
    return _INT16 if is_int16 else _INT32


@cache
def _build_code_table(encoding: PcmEncoding) -> Integers:
    """Return the byte that decodes to each 16-bit value, or -1. Negative values index from the end."""
    table = np.full(1 << 16, -1, np.int16)
    table[(_decode_bytes(bytes(range(256)), encoding, 1)[0] * 32768).astype(int)] = np.arange(256)
    return table


def _encode_samples(samples: Floats, encoding: PcmEncoding) -> bytes:
    interleaved = np.nan_to_num(samples.T).clip(-1, 1).astype(np.float64)
    if encoding.sample_bytes == 1:
        return _build_code_table(encoding)[(interleaved * 32768).astype(int)].astype(np.uint8).tobytes()
    return (
        (interleaved * 2.0 ** (8 * encoding.sample_bytes - 1))
        .astype(int)
        .astype(f"<i{encoding.sample_bytes}")
        .tobytes()
    )


def _decode_bytes(content: bytes, encoding: PcmEncoding, channel_count: int) -> Floats:
    with PcmFormat(encoding, SAMPLE_RATE, channel_count).open_reader(io.BytesIO(content)) as file:
        return np.ascontiguousarray(file.read(dtype="float32", always_2d=True).T)


def _compute_prediction_gain(samples: Floats) -> float:
    """Return the inverse spectral flatness in dB, averaged over frames with their amplitudes as weights."""
    frames = samples[:, : samples.shape[1] // _FRAME_LENGTH * _FRAME_LENGTH].reshape(-1, _FRAME_LENGTH)
    frames = frames[:: max(1, len(frames) // _FRAME_COUNT)]
    if not np.abs(frames).max() < 1e6:  # integers that were decoded as floats
        return 0.0
    frames = frames - frames.mean(axis=1, keepdims=True)
    power = np.abs(fft.rfft(frames * np.hanning(_FRAME_LENGTH))[:, 1:]) ** 2 + 1e-12
    gains = 10 * (np.log10(power.mean(axis=1)) - np.log10(power).mean(axis=1))
    return float(np.average(gains, weights=np.sqrt(power.mean(axis=1))))
