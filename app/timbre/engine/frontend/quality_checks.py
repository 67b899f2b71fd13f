"""The range of audio quality in which scores are calibrated."""

import math
from dataclasses import dataclass

from timbre.engine.frontend.utterance import Utterance
from timbre.errors import NotEnoughSpeech, PoorAudio


@dataclass(frozen=True)
class QualityLimits:
    min_speech_seconds: float = 1.0
    min_snr_db: float = -3.0
    min_bandwidth_hz: float = 2500.0
    max_clipping: float = 0.25

    def validate_quality(self, utterance: Utterance) -> Utterance:
        """Return `utterance`, or raise NotEnoughSpeech or PoorAudio."""
        quality = utterance.quality
        if quality.speech_seconds < self.min_speech_seconds:
            seconds = math.floor(10 * quality.speech_seconds) / 10
            remedy = (
                "Record a longer phrase." if seconds else "Check that the microphone is on and that someone speaks."
            )
            raise NotEnoughSpeech(f"{seconds:g} s of speech; {self.min_speech_seconds:g} s is needed. {remedy}")
        if quality.clipping > self.max_clipping:
            raise PoorAudio(
                f"{quality.clipping:.0%} of the samples are clipped; the limit is {self.max_clipping:.0%}. "
                "Lower the recording level."
            )
        if quality.bandwidth_hz < self.min_bandwidth_hz:
            raise PoorAudio(
                f"The audio bandwidth is only {quality.bandwidth_hz:.0f} Hz; {self.min_bandwidth_hz:.0f} Hz is needed. "
                "Record at 8 kHz or more, with no low-pass filter."
            )
        if quality.snr_db < self.min_snr_db:
            raise PoorAudio(
                f"The signal-to-noise ratio is {quality.snr_db:.0f} dB; {self.min_snr_db:.0f} dB is needed. "
                "Move closer to the microphone, or reduce the background noise."
            )
        return utterance
