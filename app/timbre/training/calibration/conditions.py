"""Embeddings of the held-out speakers in every channel and duration condition that a threshold must cover."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import partial
from itertools import batched

import numpy as np
from numpy.random import Generator

from timbre.core.arrays import Floats
from timbre.core.spectrum import FRAMES_PER_SECOND, SAMPLE_RATE
from timbre.core.telephone import simulate_telephone_channel
from timbre.corpus import CorpusEntry, SkippedRecording
from timbre.engine.frontend.utterance import Utterance
from timbre.engine.methods.protocol import Method
from timbre.engine.speaker_embedding import SpeakerEmbedding
from timbre.errors import AudioError, InvalidCorpus, TimbreError
from timbre.training.data.example_loader import ExampleLoader
from timbre.training.data.splits import MIN_SPEAKER_COUNT, group_by_speaker, interleave_sessions
from timbre.training.data.stages import StageRunner

_BATCH_SIZE = 24
_MIN_RECORDINGS_PER_SPEAKER = 4
_MAX_RECORDING_LENGTH = 60 * SAMPLE_RATE
_SHORT_SECONDS_RANGE = (1.0, 3.0)
_ENVIRONMENT_COUNT = 12  # small, so that some non-target trials share an impulse response and a noise
_SNR_DB_RANGE = (3, 20)


class Channel(StrEnum):
    ORIGINAL = auto()
    TELEPHONE = auto()
    NOISY = auto()
    SHARED = auto()  # a random channel that a group of speakers has in common


class Duration(StrEnum):
    FULL = auto()
    SHORT = auto()
    CONCATENATED = auto()  # all recordings of a session


_SHORT_SEGMENT_PROBABILITIES = {Channel.ORIGINAL: 0.5, Channel.TELEPHONE: 0.25, Channel.NOISY: 0.25}


@dataclass(frozen=True, eq=False)
class CalibrationExample:
    embedding: SpeakerEmbedding
    channel: Channel
    duration: Duration
    session_id: str
    recording_indices: frozenset[int]  # the speaker's recordings that it was derived from


@dataclass(frozen=True, eq=False)
class CalibrationSpeaker:
    gender: str
    domain: str
    examples: list[CalibrationExample]


def embed_speakers(
    method: Method, entries: Sequence[CorpusEntry], max_recording_count: int, loader: ExampleLoader, stages: StageRunner
) -> list[CalibrationSpeaker]:
    """Embed at most `max_recording_count` of `entries`, divided equally among the speakers."""
    groups = group_by_speaker(entries)
    max_speaker_count = max_recording_count // _MIN_RECORDINGS_PER_SPEAKER
    groups = [groups[index] for index in stages.create_rng().permutation(len(groups))[:max_speaker_count]]
    embed_speaker = partial(_embed_speaker, method, loader, max_recording_count // len(groups))
    speakers = []
    for speaker, skipped_recordings in stages.run_tasks("calibration", embed_speaker, groups):
        stages.report_skipped_recordings(skipped_recordings)
        if speaker.examples:
            speakers.append(speaker)
    if len(speakers) < MIN_SPEAKER_COUNT:
        raise InvalidCorpus(
            f"Calibration requires {MIN_SPEAKER_COUNT} speakers with usable speech; found {len(speakers)}."
        )
    return speakers


def _embed_speaker(
    method: Method, loader: ExampleLoader, max_recording_count: int, entries: list[CorpusEntry]
) -> tuple[CalibrationSpeaker, list[SkippedRecording]]:
    rng = loader.create_rng(entries[0])
    recordings, skipped_recordings = _load_distinct_recordings(loader, entries, max_recording_count)
    recordings_by_session: dict[str, dict[int, Floats]] = {}
    for index, (session_id, samples) in enumerate(recordings):
        recordings_by_session.setdefault(session_id, {})[index] = samples
    examples = []
    for session_id, session_recordings in recordings_by_session.items():
        for batch in batched(_generate_conditions(loader, session_recordings, rng), _BATCH_SIZE, strict=False):
            embeddings = method.extract_embeddings([utterance for *_, utterance in batch])
            for embedding, (channel, duration, recording_indices, _) in zip(embeddings, batch, strict=True):
                examples.append(CalibrationExample(embedding, channel, duration, session_id, recording_indices))
    gender = next((entry.gender for entry in entries if entry.gender), "")
    return CalibrationSpeaker(gender, entries[0].domain, examples), skipped_recordings


def _load_distinct_recordings(
    loader: ExampleLoader, entries: list[CorpusEntry], max_count: int
) -> tuple[list[tuple[str, Floats]], list[SkippedRecording]]:
    """Return (session id, samples) pairs. Duplicate audio counts once, and a single recording is split in two."""
    recordings_by_checksum, skipped_recordings = {}, []
    for entry in interleave_sessions(entries):
        try:
            utterance = loader.load_utterance(entry)
        except TimbreError as error:
            skipped_recordings.append(SkippedRecording(entry.id, str(error)))
            continue
        is_too_long = len(utterance.samples) > _MAX_RECORDING_LENGTH
        start = utterance.speech_mask.argmax() * SAMPLE_RATE // FRAMES_PER_SECOND if is_too_long else 0
        samples = utterance.samples[start:][:_MAX_RECORDING_LENGTH].copy()
        recordings_by_checksum[zlib.crc32(utterance.samples.tobytes())] = entry.session_id, samples
        if len(recordings_by_checksum) == max_count:
            break
    recordings = list(recordings_by_checksum.values())
    if len(recordings) == 1:
        session_id, samples = recordings[0]
        recordings = [(session_id, half) for half in np.array_split(samples, 2)]
    return recordings, skipped_recordings


def _generate_conditions(
    loader: ExampleLoader, recordings: dict[int, Floats], rng: Generator
) -> Iterator[tuple[Channel, Duration, frozenset[int], Utterance]]:
    """Yield each recording of one session in every channel, one short segment of each, and their concatenation."""
    for index, samples in recordings.items():
        short_channel = rng.choice(list(_SHORT_SEGMENT_PROBABILITIES), p=list(_SHORT_SEGMENT_PROBABILITIES.values()))
        for channel, utterance in _simulate_channels(loader, samples, rng):
            yield channel, Duration.FULL, frozenset([index]), utterance
            if channel == short_channel:
                speech_frames = np.flatnonzero(utterance.speech_mask)
                frame_count = min(len(speech_frames), int(rng.uniform(*_SHORT_SECONDS_RANGE) * FRAMES_PER_SECOND))
                frame_indices = speech_frames[rng.integers(len(speech_frames) - frame_count + 1) :][:frame_count]
                yield channel, Duration.SHORT, frozenset([index]), utterance.select_frames(frame_indices)
    if len(recordings) > 2:
        samples = np.concatenate([*recordings.values()])[:_MAX_RECORDING_LENGTH]
        for channel, utterance in _simulate_channels(loader, samples, rng):
            yield channel, Duration.CONCATENATED, frozenset(recordings), utterance


def _simulate_channels(loader: ExampleLoader, samples: Floats, rng: Generator) -> Iterator[tuple[Channel, Utterance]]:
    environment_rng = np.random.default_rng([loader.seed, int(rng.integers(_ENVIRONMENT_COUNT))])
    reverberant_samples = loader.augmenter.add_reverberation(samples, environment_rng)
    noisy_samples = loader.augmenter.add_noise(reverberant_samples, rng.uniform(*_SNR_DB_RANGE), environment_rng)
    samples_by_channel = {
        Channel.ORIGINAL: samples,
        Channel.TELEPHONE: simulate_telephone_channel(samples, rng),
        Channel.NOISY: noisy_samples,
    }
    for channel, channel_samples in samples_by_channel.items():
        try:
            yield channel, loader.quality_limits.validate_quality(loader.detector.detect_speech(channel_samples))
        except AudioError:
            continue  # a failure to acquire, which the service never scores
