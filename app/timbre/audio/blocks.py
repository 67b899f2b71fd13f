"""Bounded blocks of decoded samples, read from a time range of a recording."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from timbre.audio.limits import validate_length, validate_sample_rate
from timbre.core.arrays import Floats
from timbre.errors import InvalidRequest

BLOCK_SAMPLES = 1 << 20  # summed over all channels
_MAX_START_SECONDS = 1e9


@dataclass(frozen=True, eq=False)
class SampleBlock:
    samples: Floats  # (channels, n) float32, full scale at 1
    sample_rate: int
    codec: str = "pcm"


@dataclass(frozen=True)
class TimeRange:
    """An interval in seconds from the beginning of the recording."""

    start: float = 0.0
    end: float = math.inf

    def __post_init__(self) -> None:
        if not 0 <= self.start < min(self.end, _MAX_START_SECONDS):
            raise InvalidRequest(f"start ({self.start:g} s) must be 0 or more, and before end ({self.end:g} s).")

    def compute_sample_range(self, sample_rate: int, offset_seconds: float, length: int) -> tuple[int, int]:
        """Return the start and end index of this interval in a block of `length` samples at `offset_seconds`."""
        first, last = (
            round(min(max((boundary_seconds - offset_seconds) * sample_rate, 0), length))
            for boundary_seconds in (self.start, self.end)
        )
        return first, last


def convert_to_float(samples: NDArray[Any]) -> Floats:
    """Convert `samples` to contiguous float32. Integers are scaled to ±1; floats are not scaled."""
    with np.errstate(over="ignore", invalid="ignore"):  # `validate_finite` rejects infinities later
        converted = samples.astype(np.float32, order="C", copy=not samples.flags.writeable)
    if samples.dtype.kind == "u":
        converted -= 128
    if samples.dtype.kind in "iu":
        converted *= 2.0 ** (1 - 8 * samples.itemsize)
    return converted


def read_pcm_blocks(file: soundfile.SoundFile, time_range: TimeRange) -> Iterator[SampleBlock]:
    """Read a file with fixed-size samples, whose duration is known before decoding."""
    sample_rate, channel_count = file.samplerate, file.channels
    validate_sample_rate(sample_rate)
    first, last = time_range.compute_sample_range(sample_rate, 0, file.frames)
    validate_length((last - first) / sample_rate, (last - first) * channel_count)
    dtype = "int16" if file.subtype in ("PCM_16", "ULAW", "ALAW") else "float32"  # NumPy converts faster
    block_length = BLOCK_SAMPLES // channel_count
    if first and file.seekable():
        file.seek(first)
    elif first:
        deque(file.blocks(block_length, frames=first, dtype=dtype), maxlen=0)
    for position in range(first, last, block_length):
        if len(samples := file.read(min(block_length, last - position), dtype, always_2d=True)):
            yield SampleBlock(convert_to_float(samples.T), sample_rate)
