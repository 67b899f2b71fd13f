"""Selection of the decoder for a file: libsndfile for PCM, FFmpeg for other formats."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import groupby, pairwise
from typing import BinaryIO

import numpy as np
import soundfile

from timbre.audio import wav
from timbre.audio.blocks import BLOCK_SAMPLES, SampleBlock, TimeRange, read_pcm_blocks
from timbre.audio.concatenation import find_file_offsets
from timbre.audio.containers import read_container_blocks
from timbre.audio.limits import validate_length
from timbre.audio.raw_pcm import PcmFormat
from timbre.errors import UnreadableAudio

# How far to search for a second header. A corpus reads many time ranges of one long file, so their search is short.
_MAX_SCAN_BYTES = 256 << 20
_MAX_RANGE_SCAN_BYTES = 4 << 20
_SHORTEN_G711_HEADER = re.compile(rb"NIST_1A\n.*?law,embedded-shorten", re.DOTALL)


def read_blocks(
    file: BinaryIO, time_range: TimeRange, pcm_format: PcmFormat | None, track_index: int | None = None
) -> Iterator[SampleBlock]:
    """Decode `time_range` of `file`, as headerless samples if `pcm_format` is given."""
    if pcm_format is not None:
        file.seek(0)
        with pcm_format.open_reader(file) as pcm_file:
            yield from read_pcm_blocks(pcm_file, time_range)
        return
    offsets = find_file_offsets(file, _MAX_SCAN_BYTES if time_range == TimeRange() else _MAX_RANGE_SCAN_BYTES)
    if offsets == [0]:
        yield from _read_file_blocks(file, time_range, track_index)
    elif len(offsets) == 1:
        file.seek(offsets[0])
        yield from _read_file_blocks(io.BytesIO(file.read()), time_range, track_index)
    else:
        yield from _merge_blocks(_select_time_range(_read_concatenated_blocks(file, offsets, track_index), time_range))


def _read_file_blocks(file: BinaryIO, time_range: TimeRange, track_index: int | None) -> Iterator[SampleBlock]:
    file.seek(0)
    header = file.read(wav.HEADER_PREFIX_BYTES)
    if _SHORTEN_G711_HEADER.match(header):
        raise UnreadableAudio("SPHERE files with shorten-compressed G.711 are not supported. Convert with sph2pipe.")
    has_stale_size = wav.has_stale_size(header, file)
    file.seek(0)
    pcm_file = None
    if wav.is_libsndfile_preferred(header) and not has_stale_size:
        with suppress(soundfile.LibsndfileError):
            pcm_file = soundfile.SoundFile(file.fileno() if isinstance(file, io.FileIO) else file, closefd=False)
    if pcm_file is not None and pcm_file.frames:  # libsndfile reads nothing if the header declares a size of 0
        with pcm_file:
            yield from read_pcm_blocks(pcm_file, time_range)
    elif header.startswith(b"RIFX"):  # FFmpeg would decode the samples in the wrong byte order
        raise UnreadableAudio("The big-endian (RIFX) WAV file has no samples, or an invalid header. Export it again.")
    else:
        yield from read_container_blocks(file, time_range, has_stale_size, track_index)


def _read_concatenated_blocks(file: BinaryIO, offsets: list[int], track_index: int | None) -> Iterator[SampleBlock]:
    """Decode the file at each of `offsets`. One that is corrupt is skipped, like a corrupt packet."""
    first_error, has_samples = None, False
    for start, end in pairwise([*offsets, file.seek(0, io.SEEK_END)]):
        file.seek(start)
        try:
            for block in _read_file_blocks(io.BytesIO(file.read(end - start)), TimeRange(), track_index):
                has_samples = True
                yield block
        except UnreadableAudio as error:
            first_error = first_error or error
    if first_error and not has_samples:
        raise first_error


def _select_time_range(blocks: Iterable[SampleBlock], time_range: TimeRange) -> Iterator[SampleBlock]:
    position, seconds, sample_count = 0.0, 0.0, 0
    for block in blocks:
        first, last = time_range.compute_sample_range(block.sample_rate, position, block.samples.shape[1])
        position += block.samples.shape[1] / block.sample_rate
        seconds += (last - first) / block.sample_rate
        sample_count += block.samples.size
        validate_length(seconds, sample_count)
        if first < last:
            yield replace(block, samples=block.samples[:, first:last])
        if position >= time_range.end:
            return


def _merge_blocks(blocks: Iterable[SampleBlock]) -> Iterator[SampleBlock]:
    """Merge consecutive blocks of one format: the DC offset and the encoding cannot be estimated from short ones."""
    for _, group in groupby(blocks, lambda block: (block.sample_rate, len(block.samples))):
        arrays, sample_count = [], 0
        for block in group:
            arrays.append(block.samples)
            sample_count += block.samples.size
            if sample_count >= BLOCK_SAMPLES:
                yield replace(block, samples=np.concatenate(arrays, axis=1))
                arrays, sample_count = [], 0
        if arrays:
            yield replace(block, samples=np.concatenate(arrays, axis=1))
