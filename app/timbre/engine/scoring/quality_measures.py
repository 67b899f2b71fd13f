"""The side information that calibration depends on. Each measure is about 0 at best and about 1 at worst."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from timbre.engine.speaker_embedding import SpeakerEmbedding


class QualityMeasure(Protocol):
    def compute_measure(self, embeddings: Sequence[SpeakerEmbedding]) -> float:
        """Return the measure of one side of a trial: the recordings of an enrollment, or one probe."""


@dataclass(frozen=True)
class DurationMeasure:
    """It must not saturate: with long speech on both sides, similar non-target speakers score higher."""

    intercept: float = 1.4
    scale: float = 0.4
    exponent: float = 0.25

    def compute_measure(self, embeddings: Sequence[SpeakerEmbedding]) -> float:
        speech_seconds = sum(embedding.quality.speech_seconds for embedding in embeddings)
        return self.intercept - self.scale * speech_seconds**self.exponent


@dataclass(frozen=True)
class BandwidthMeasure:
    wideband_hz: float = 7000.0
    telephone_hz: float = 4000.0

    def compute_measure(self, embeddings: Sequence[SpeakerEmbedding]) -> float:
        deficits_hz = (max(self.wideband_hz - embedding.quality.bandwidth_hz, 0) for embedding in embeddings)
        range_hz = self.wideband_hz - self.telephone_hz
        return sum(min(deficit_hz / range_hz, 1) for deficit_hz in deficits_hz) / len(embeddings)


@dataclass(frozen=True)
class NoiseMeasure:
    clean_snr_db: float = 35.0

    def compute_measure(self, embeddings: Sequence[SpeakerEmbedding]) -> float:
        deficits = (max(1 - embedding.quality.snr_db / self.clean_snr_db, 0) for embedding in embeddings)
        return sum(deficits) / len(embeddings)


@dataclass(frozen=True)
class RecordingCountMeasure:
    exponent: float = -0.5

    def compute_measure(self, embeddings: Sequence[SpeakerEmbedding]) -> float:
        return len(embeddings) ** self.exponent


@dataclass(frozen=True)
class QualityMeasures:
    """A measure vector is a constant 1, then `shared_measures`, then for a template `enrollment_measures`."""

    shared_measures: tuple[QualityMeasure, ...] = (DurationMeasure(), BandwidthMeasure(), NoiseMeasure())
    enrollment_measures: tuple[QualityMeasure, ...] = (RecordingCountMeasure(),)

    @property
    def probe_measure_count(self) -> int:
        return 1 + len(self.shared_measures)

    @property
    def template_measure_count(self) -> int:
        return self.probe_measure_count + len(self.enrollment_measures)

    def compute_measures(self, embeddings: Sequence[SpeakerEmbedding]) -> list[float]:
        """Return `template_measure_count` values. A probe uses the first `probe_measure_count`."""
        measures = self.shared_measures + self.enrollment_measures
        return [1.0, *(measure.compute_measure(embeddings) for measure in measures)]
