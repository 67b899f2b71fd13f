"""Selection among the audio tracks of a container. Channels are numbered consecutively across the tracks."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from timbre.audio.assembly import assemble_waveform
from timbre.audio.blocks import SampleBlock
from timbre.audio.channels import compute_frame_power, find_distinct_channels
from timbre.core.spectrum import SAMPLE_RATE
from timbre.core.waveform import Waveform
from timbre.errors import ChannelRequired, InvalidRequest

_MAX_COMPARED_TRACKS = 6  # bounds the decoding work of one file


def decode_tracks(
    read_blocks: Callable[[int], Iterator[SampleBlock]], channel_counts: Sequence[int], channel: int | None
) -> Waveform | None:
    """Decode `channel`, or else the only track that is neither silent nor a duplicate. None if it has no samples."""
    if channel is None:
        return assemble_waveform(partial(read_blocks, _select_track(read_blocks, len(channel_counts))))
    first_channel = 0
    for track_index, channel_count in enumerate(channel_counts):
        if 0 <= channel - first_channel < channel_count:
            return assemble_waveform(partial(read_blocks, track_index), channel - first_channel)
        first_channel += channel_count
    raise InvalidRequest(f"There is no channel {channel}: the audio tracks have {first_channel}, numbered from 0.")


def _select_track(read_blocks: Callable[[int], Iterator[SampleBlock]], track_count: int) -> int:
    if track_count <= _MAX_COMPARED_TRACKS:
        envelopes = {}
        for track_index in range(track_count):
            if waveform := assemble_waveform(partial(read_blocks, track_index)):
                channel_power = [compute_frame_power(samples, SAMPLE_RATE) for samples in waveform.channels]
                envelopes[track_index] = np.sum(channel_power, axis=0)
        if not envelopes:
            return 0
        frame_count = max(map(len, envelopes.values()))
        power = np.stack([np.pad(envelope, (0, frame_count - len(envelope))) for envelope in envelopes.values()])
        first_index, *other_indices = find_distinct_channels(power)
        if not other_indices:
            return list(envelopes)[first_index]
    raise ChannelRequired(
        f"The file has {track_count} audio tracks that may contain different speakers. "
        "Select one with channel, which is numbered from 0 across all tracks."
    )
