from dataclasses import dataclass, replace

import numpy as np

from timbre.core.arrays import Floats, Integers, Mask
from timbre.core.intervals import find_intervals
from timbre.core.spectrum import FRAME_LENGTH, FRAME_SHIFT, FRAMES_PER_SECOND
from timbre.results import AudioQuality


@dataclass(frozen=True, eq=False)
class Utterance:
    """One channel with its voice activity. T is the number of frames."""

    samples: Floats
    power_spectrum: Floats  # (T, 257)
    speech_mask: Mask  # (T,)
    quality: AudioQuality
    is_selection: bool = False  # whether frames outside `speech_mask` are excluded, even from a method with its own VAD

    def get_segments(self) -> list[tuple[float, float]]:
        """Return the start and end of each speech segment, in seconds."""
        return [(start, end) for start, end in (find_intervals(self.speech_mask) / FRAMES_PER_SECOND).tolist()]

    def select_frames(self, frame_indices: Integers) -> Utterance:
        """Crop to the span of the ascending `frame_indices`, and mark only those frames as speech."""
        first, last = frame_indices[0], frame_indices[-1]
        speech_mask = np.zeros(last + 1 - first, bool)
        speech_mask[frame_indices - first] = True
        return Utterance(
            self.samples[first * FRAME_SHIFT : last * FRAME_SHIFT + FRAME_LENGTH],
            self.power_spectrum[first : last + 1],
            speech_mask,
            replace(self.quality, speech_seconds=len(frame_indices) / FRAMES_PER_SECOND),
            is_selection=True,
        )
