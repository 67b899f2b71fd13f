"""Speech segments and quality measures of a recording, without scoring it."""

from dataclasses import dataclass

import numpy as np

from timbre.core.spectrum import SAMPLE_RATE
from timbre.engine.frontend.channels import MOST_SPEECH, select_channel
from timbre.results import InspectionResult
from timbre.services.metrics import Metrics
from timbre.services.models.model_registry import ModelRegistry
from timbre.services.recognition.extraction import AudioExtractor, AudioUpload

_PEAK_COUNT = 160


@dataclass(frozen=True)
class InspectionService:
    model_registry: ModelRegistry
    extractor: AudioExtractor
    metrics: Metrics
    min_enroll_seconds: float

    def inspect_recording(self, upload: AudioUpload) -> InspectionResult:
        """Describe the channel with the most speech, even if it fails the quality checks."""
        waveform = self.extractor.decode_upload(upload)
        detector = self.model_registry.get_active_bundle().model.detector
        with self.metrics.time_stage("speech"):
            utterance = select_channel(waveform, detector, MOST_SPEECH)
        blocks = np.array_split(utterance.samples, _PEAK_COUNT)
        return InspectionResult(
            seconds=len(utterance.samples) / SAMPLE_RATE,
            speech_seconds=utterance.quality.speech_seconds,
            min_enroll_seconds=self.min_enroll_seconds,
            quality=utterance.quality,
            segments=utterance.get_segments(),
            peaks=[round(float(np.abs(block).max(initial=0)), 4) for block in blocks],
        )
