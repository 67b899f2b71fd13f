"""Trains the speech detector from unlabeled speech, recorded noise and room impulse responses."""

from collections.abc import Iterator, Sequence

import numpy as np

from timbre.core.arrays import Floats
from timbre.core.spectrum import SAMPLE_RATE
from timbre.corpus import CorpusEntry, SkippedRecording
from timbre.engine.frontend.vad import SpeechDetector
from timbre.errors import InvalidCorpus, TimbreError
from timbre.training.detector.examples import build_nonspeech_example, build_speech_example
from timbre.training.detector.optimization import fit_network
from timbre.training.detector.sampling import sample_item
from timbre.training.detector.synthesis import SYNTHESIZERS, perturb_noise, synthesize_barks
from timbre.training.progress import Notice, ProgressReporter

_MAX_SAMPLE_COUNT = 20 * SAMPLE_RATE
_EXAMPLES_PER_RECORDING = 2  # of augmented speech, and of synthetic non-speech


def train_detector(
    speech_entries: Sequence[CorpusEntry],
    noise_entries: Sequence[CorpusEntry],
    impulse_response_entries: Sequence[CorpusEntry],
    *,
    recording_count: int,
    batch_count: int,
    seed: int,
    progress: ProgressReporter,
) -> SpeechDetector:
    """Train for `batch_count` steps on a random sample of `recording_count` entries of `speech_entries`."""
    rng = np.random.default_rng(seed)
    noises = list(_load_samples(noise_entries, progress))
    impulse_responses = list(_load_samples(impulse_response_entries, progress))
    if not noises or not impulse_responses:
        raise InvalidCorpus("The detector needs at least one readable noise and one readable room impulse response.")
    sampled_entries = [speech_entries[index] for index in rng.permutation(len(speech_entries))[:recording_count]]
    speech_examples, nonspeech_examples = [], []
    progress.start_stage("building examples", len(sampled_entries))
    for index, samples in enumerate(_load_samples(sampled_entries, progress)):
        nonspeech_signals = [sample_item(rng, SYNTHESIZERS)(rng) for _ in range(_EXAMPLES_PER_RECORDING)]
        nonspeech_signals.append(perturb_noise(rng, noises[index % len(noises)]))
        candidates = (build_speech_example(rng, samples, impulse_responses) for _ in range(_EXAMPLES_PER_RECORDING))
        if labeled_examples := [example for example in candidates if example]:
            speech_examples += labeled_examples
            if index % 2:
                nonspeech_signals.append(synthesize_barks(rng, samples))
        nonspeech_examples += [build_nonspeech_example(rng, signal, impulse_responses) for signal in nonspeech_signals]
        progress.advance_stage()
    if not speech_examples:
        raise InvalidCorpus("No recording can be labeled by energy: the signal-to-noise ratio must be at least 25 dB.")
    return SpeechDetector(fit_network(rng, speech_examples, nonspeech_examples, batch_count, progress))


def _load_samples(entries: Sequence[CorpusEntry], progress: ProgressReporter) -> Iterator[Floats]:
    """Yield the first channel of each entry that can be decoded and is not digital silence."""
    for entry in entries:
        try:
            samples = entry.load_waveform().channels[0][:_MAX_SAMPLE_COUNT]
        except TimbreError as error:
            progress.report_notice(Notice.from_skipped_recording(SkippedRecording(entry.id, str(error))))
        else:
            if samples.any():
                yield samples
