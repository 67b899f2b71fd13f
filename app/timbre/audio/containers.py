"""Decoding of container formats with FFmpeg."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from timbre.audio.blocks import BLOCK_SAMPLES, SampleBlock, TimeRange, convert_to_float
from timbre.audio.limits import MAX_SECONDS, validate_length, validate_sample_rate
from timbre.errors import UnreadableAudio

# Playlist demuxers and all protocols are excluded, so an input can never make FFmpeg open another resource.
_DEMUXERS = "aac,aiff,amr,asf,au,avi,caf,flac,flv,matroska,mov,mp3,mpeg,mpegts,nistsphere,ogg,w64,wav"
_DECODERS = {
    *("aac", "aac_latm", "ac3", "alac", "amrnb", "amrwb", "eac3", "flac", "g722", "g726", "g726le", "g729", "gsm"),
    *("gsm_ms", "mp2", "mp2float", "mp3", "mp3float", "opus", "shorten", "speex", "vorbis", "wmav1", "wmav2"),
    *(name for name in av.codecs_available if name.startswith(("pcm_", "adpcm_"))),
}
_OPTIONS = {"format_whitelist": _DEMUXERS, "protocol_whitelist": "none", "codec_whitelist": ",".join(_DECODERS)}

# PyAV propagates the file object's exception when a corrupt header causes a seek to an invalid offset.
_DECODE_ERRORS = (av.FFmpegError, OSError, OverflowError, ValueError)
_MIN_SEEK_SECONDS = 10
_PREROLL_SECONDS = 1  # decoders depend on the preceding packets
_MAX_PACKET_SECONDS = 10  # a longer duration marks a gap in the recording, which decodes to no samples


class AmbiguousTrack(Exception):
    """The container has several audio tracks, and no `track_index` was given."""

    def __init__(self, channel_counts: list[int]) -> None:
        super().__init__(channel_counts)
        self.channel_counts = channel_counts


def read_container_blocks(
    file: BinaryIO, time_range: TimeRange, ignore_wav_size: bool, track_index: int | None = None
) -> Iterator[SampleBlock]:
    """Read the decodable blocks within `time_range`. `track_index` counts the audio streams with a supported codec."""
    with _open_container(file, ignore_wav_size) as container:
        streams = _list_streams(container)
        if track_index is None and len(streams) > 1:
            raise AmbiguousTrack([stream.codec_context.layout.nb_channels for stream in streams])
        stream = streams[min(track_index or 0, len(streams) - 1)]
        codec = stream.codec_context.name
        is_seeking = time_range.start >= _MIN_SEEK_SECONDS and _seek_stream(
            container, stream, time_range.start - _PREROLL_SECONDS
        )
        start_seconds = _get_start_seconds(stream)
        position, seconds, decoded_sample_count = 0.0, 0.0, 0
        needs_duration_check = time_range.end - time_range.start > MAX_SECONDS
        for time, frame in _merge_frames(_decode_frames(container, stream)):
            if is_seeking and time is not None:
                position, is_seeking = time - start_seconds, False
            validate_sample_rate(frame.rate)
            first, last = time_range.compute_sample_range(frame.rate, position, frame.samples)
            position += frame.samples / frame.rate
            seconds += (last - first) / frame.rate
            decoded_sample_count += frame.samples * frame.layout.nb_channels
            validate_length(seconds, decoded_sample_count)
            if needs_duration_check and decoded_sample_count >= BLOCK_SAMPLES:
                _validate_packet_duration(file, stream.index, time_range)
                needs_duration_check = False
            if first < last:
                yield SampleBlock(convert_to_float(_extract_planes(frame)[:, first:last]), frame.rate, codec)
            if position >= time_range.end:
                return
        if not decoded_sample_count and not time_range.start:
            raise UnreadableAudio(f"The {codec} audio stream has no decodable samples. Convert it to WAV or FLAC.")


def _extract_planes(frame: av.AudioFrame) -> NDArray[Any]:
    """Return the (channels, n) samples of `frame`."""
    if frame.format.name == "s64":  # PyAV does not convert this format
        samples: NDArray[Any] = np.frombuffer(frame.planes[0], np.int64, frame.samples * frame.layout.nb_channels)
    else:
        samples = frame.to_ndarray()
    return samples if frame.format.is_planar else samples.reshape(frame.samples, -1).T


def _open_container(file: BinaryIO, ignore_wav_size: bool = False) -> InputContainer:
    options = _OPTIONS | {"ignore_length": "1"} if ignore_wav_size else _OPTIONS
    file.seek(0)
    try:
        container = av.open(file, "r", container_options=options)
    except _DECODE_ERRORS:
        raise UnreadableAudio(
            "The audio format is not supported, or the header is corrupt. Send WAV, FLAC, MP3, Ogg, WebM, MP4, AAC, "
            "AMR, AIFF, CAF or SPHERE, or label headerless samples, as in audio/pcm;rate=16000."
        ) from None
    if not _list_streams(container):
        container.close()
        raise UnreadableAudio("The file has no audio stream with a supported codec. Convert it to WAV or FLAC.")
    return container


def _list_streams(container: InputContainer) -> list[av.AudioStream]:
    return [
        stream for stream in container.streams.audio if stream.codec_context and stream.codec_context.name in _DECODERS
    ]


def _get_start_seconds(stream: av.AudioStream) -> float:
    return float((stream.start_time or 0) * (stream.time_base or 0))


def _seek_stream(container: InputContainer, stream: av.AudioStream, seconds: float) -> bool:
    if stream.time_base:
        with suppress(*_DECODE_ERRORS):
            container.seek(int((seconds + _get_start_seconds(stream)) / stream.time_base), stream=stream)
            return True
    return False


def _read_packets(container: InputContainer, stream: av.AudioStream) -> Iterator[av.Packet[av.AudioStream]]:
    with suppress(*_DECODE_ERRORS, IndexError):  # a truncated stream yields the packets before the truncation
        yield from container.demux(stream)


def _decode_frames(container: InputContainer, stream: av.AudioStream) -> Iterator[av.AudioFrame]:
    for packet in _read_packets(container, stream):
        try:
            yield from packet.decode()
        except _DECODE_ERRORS:
            continue  # a corrupt packet does not affect the following packets


def _merge_frames(frames: Iterable[av.AudioFrame]) -> Iterator[tuple[float | None, av.AudioFrame]]:
    """Merge consecutive codec frames of the same format. Yield each merged frame with its start time."""
    fifo, fifo_format, time, fifo_capacity = av.AudioFifo(), None, None, 0
    for frame in frames:
        frame_format = (frame.rate, frame.format.name, frame.layout)  # can change in concatenated files
        if frame_format != fifo_format or fifo.samples >= fifo_capacity:
            if merged_frame := fifo.read():
                yield time, merged_frame
            fifo, fifo_format, time = av.AudioFifo(), frame_format, frame.time
            fifo_capacity = min(-(-BLOCK_SAMPLES // frame.layout.nb_channels), _MIN_SEEK_SECONDS * frame.rate)
        frame.pts = None
        fifo.write(frame)
    if merged_frame := fifo.read():
        yield time, merged_frame


def _validate_packet_duration(file: BinaryIO, stream_index: int, time_range: TimeRange) -> None:
    """Sum the packet durations, which is much faster than decoding and does not trust the header."""
    saved_offset = file.tell()
    with _open_container(file) as container:
        stream = next(stream for stream in container.streams.audio if stream.index == stream_index)
        time_base = float(stream.time_base or 0)
        seconds = -time_range.start - _PREROLL_SECONDS
        for packet in _read_packets(container, stream):
            seconds += min((packet.duration or 0) * time_base, _MAX_PACKET_SECONDS)
            validate_length(seconds)
    file.seek(saved_offset)
