"""Training examples: each corpus entry after speech detection, followed by its augmented copies."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from timbre.core.spectrum import compute_power_spectrum
from timbre.corpus import CorpusEntry, SkippedRecording
from timbre.engine.frontend.channels import CORRELATED_CHANNELS, select_channel
from timbre.engine.frontend.quality_checks import QualityLimits
from timbre.engine.frontend.utterance import Utterance
from timbre.engine.frontend.vad import SpeechDetector
from timbre.errors import TimbreError
from timbre.training.data.augmentation import Augmenter, perturb_speed

NO_SPEECH_MESSAGE = "No training recording is readable and contains at least one second of speech."


@dataclass(frozen=True, eq=False)
class TrainingExample:
    utterance: Utterance
    entry: CorpusEntry
    class_id: str  # one class per speaker and speed


@dataclass(frozen=True, eq=False)
class ExampleLoader:
    detector: SpeechDetector
    quality_limits: QualityLimits
    augmenter: Augmenter
    seed: int
    copy_count: int = 0
    speeds: tuple[float, ...] = (1.0,)

    def load_utterance(self, entry: CorpusEntry) -> Utterance:
        """Raise a TimbreError if `entry` is unreadable or fails the quality checks."""
        utterance = select_channel(entry.load_waveform(), self.detector, CORRELATED_CHANNELS)
        return self.quality_limits.validate_quality(utterance)

    def create_rng(self, entry: CorpusEntry) -> np.random.Generator:
        """Seed by `entry` alone, so that augmentation does not depend on the sharding."""
        return np.random.default_rng([self.seed, zlib.crc32(repr((entry.id, entry.start)).encode())])

    def load_examples(
        self, entries: Iterable[CorpusEntry], skipped_recordings: list[SkippedRecording] | None = None
    ) -> Iterator[TrainingExample]:
        """Yield 1 + `copy_count` examples per usable entry, and append the others to `skipped_recordings`."""
        for entry in entries:
            try:
                utterance = self.load_utterance(entry)
            except TimbreError as error:
                if skipped_recordings is not None:
                    skipped_recordings.append(SkippedRecording(entry.id, str(error)))
                continue
            yield TrainingExample(utterance, entry, entry.speaker_id)
            rng = self.create_rng(entry)
            for copy_number in range(1, self.copy_count + 1):
                speed = self.speeds[copy_number % len(self.speeds)]
                class_id = entry.speaker_id if speed == 1 else f"{entry.speaker_id}\n{speed}"
                yield TrainingExample(self._augment_utterance(utterance, speed, rng), entry, class_id)

    def _augment_utterance(self, utterance: Utterance, speed: float, rng: np.random.Generator) -> Utterance:
        """Reuse the original speech mask, so that added noise never causes a copy to be skipped."""
        samples = self.augmenter.augment_waveform(perturb_speed(utterance.samples, speed), rng)
        power_spectrum = compute_power_spectrum(samples)
        source_frames = np.minimum((np.arange(len(power_spectrum)) * speed).astype(int), len(utterance.speech_mask) - 1)
        speech_mask = utterance.speech_mask[source_frames]
        bandwidth_hz = self.detector.bandwidth_estimator.estimate_bandwidth(power_spectrum, speech_mask)
        return Utterance(samples, power_spectrum, speech_mask, replace(utterance.quality, bandwidth_hz=bandwidth_hz))
