"""Decoding of an audio file, or of its bytes, to a `Waveform`."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from os import PathLike
from typing import BinaryIO

from timbre.audio import wav
from timbre.audio.assembly import assemble_waveform
from timbre.audio.blocks import TimeRange
from timbre.audio.containers import AmbiguousTrack
from timbre.audio.raw_pcm import parse_media_type
from timbre.audio.readers import read_blocks
from timbre.audio.tracks import decode_tracks
from timbre.core.waveform import Waveform
from timbre.errors import NotEnoughSpeech, UnreadableAudio


def decode_audio(
    source: bytes | str | PathLike[str],
    *,
    content_type: str | None = None,
    sample_rate: int | None = None,
    channel: int | None = None,
    start: float | None = None,
    end: float | None = None,
) -> Waveform:
    """Decode `source`, a path or the bytes of a file, to 16 kHz channels. The format is detected from the content.

    `content_type` and `sample_rate` describe headerless PCM and are otherwise ignored. `channel` selects one
    zero-based channel. `start` and `end` select a time range in seconds.
    """
    time_range = TimeRange(start or 0.0, math.inf if end is None else end)
    with _open_source(source) as file:
        header = file.read(wav.HEADER_PREFIX_BYTES)
        if not header:
            raise UnreadableAudio("The file is empty.")
        pcm_format = None if wav.is_wav(header) else parse_media_type(content_type, sample_rate)
        read_track = partial(read_blocks, file, time_range, pcm_format)
        try:
            waveform = assemble_waveform(read_track, channel)
        except AmbiguousTrack as error:
            waveform = decode_tracks(read_track, error.channel_counts, channel)
    if waveform is None and time_range.start:
        raise NotEnoughSpeech(f"The recording ends before start ({time_range.start:g} s).")
    if waveform is None:
        raise UnreadableAudio("The file contains no decodable samples. Record or export it again.")
    return waveform


@contextmanager
def _open_source(source: bytes | str | PathLike[str]) -> Iterator[BinaryIO]:
    if not isinstance(source, str | PathLike):
        yield io.BytesIO(source)
        return
    try:
        with io.FileIO(source) as file:
            file.name = ""  # otherwise FFmpeg uses the extension as a format hint
            yield file
    except OSError as error:
        raise UnreadableAudio(f"The file cannot be read: {error.strerror or error}.") from None
