"""The network's training audio: per speaker, the recordings end to end, and coded copies of them."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.random import Generator

from timbre.core.arrays import Floats
from timbre.core.intervals import compute_sliding_max
from timbre.core.spectrum import FRAME_SHIFT, SAMPLE_RATE
from timbre.corpus import CorpusEntry, SkippedRecording
from timbre.errors import InvalidCorpus, TimbreError
from timbre.training.data.codecs import simulate_call
from timbre.training.data.splits import MIN_SPEAKER_COUNT, group_by_speaker
from timbre.training.data.stages import StageRunner

_CODED_COPY_COUNT = 2
_CODEC_SEGMENT_LENGTH = 5 * SAMPLE_RATE  # each segment gets its own codec
_MIN_SPEAKER_LENGTH = 3 * SAMPLE_RATE // 2
_ACTIVE_ENERGY = 1 / 200  # relative to the 95th percentile of frame energy
_SILENCE_MARGIN_FRAMES = 20


def load_speaker_audio(entries: Sequence[CorpusEntry], stages: StageRunner) -> list[Floats]:
    """Return a (1 + coded copies, samples) float16 array for each speaker who has enough audio."""
    groups = group_by_speaker(entries)
    tasks = list(zip(groups, stages.create_rng().spawn(len(groups)), strict=True))
    speaker_audio = []
    for segments, skipped_recordings in stages.run_tasks("reading audio", lambda task: _load_segments(*task), tasks):
        stages.report_skipped_recordings(skipped_recordings)
        if sum(segment.shape[1] for segment in segments) >= _MIN_SPEAKER_LENGTH:
            speaker_audio.append(np.concatenate(segments, axis=1))
    if len(speaker_audio) < MIN_SPEAKER_COUNT:
        raise InvalidCorpus(f"Only {len(speaker_audio)} speakers have usable audio; {MIN_SPEAKER_COUNT} are required.")
    return speaker_audio


def trim_silence(samples: Floats) -> Floats:
    """Remove frames that are far from any loud frame. Unlike the speech detector, this keeps single words."""
    frames = samples[: len(samples) // FRAME_SHIFT * FRAME_SHIFT].reshape(-1, FRAME_SHIFT)
    if not len(frames):
        return samples[:0]
    energies = np.vecdot(frames, frames)
    nearby_peaks = compute_sliding_max(energies, _SILENCE_MARGIN_FRAMES)
    return frames[nearby_peaks > _ACTIVE_ENERGY * np.quantile(energies, 0.95)].ravel()


def _load_segments(entries: Sequence[CorpusEntry], rng: Generator) -> tuple[list[Floats], list[SkippedRecording]]:
    segments: list[Floats] = []
    skipped_recordings = []
    for entry in entries:
        try:
            samples = trim_silence(entry.load_waveform().channels[0])
        except TimbreError as error:
            skipped_recordings.append(SkippedRecording(entry.id, str(error)))
            continue
        if len(samples) < SAMPLE_RATE // 4:
            skipped_recordings.append(SkippedRecording(entry.id, "it has less than 0.25 s of sound."))
            continue
        segment_count = max(1, len(samples) // _CODEC_SEGMENT_LENGTH)
        segments += map(partial(_add_coded_copies, rng=rng), np.array_split(samples, segment_count))
    return segments, skipped_recordings


def _add_coded_copies(samples: Floats, rng: Generator) -> Floats:
    copies = np.array([samples, *(simulate_call(samples, rng) for _ in range(_CODED_COPY_COUNT))])
    return (copies / (copies.std(axis=1, keepdims=True) + 1e-6)).astype(np.float16)
