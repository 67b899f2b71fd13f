"""Embedding extraction with an ONNX network and test-time augmentation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from timbre.core.arrays import Floats
from timbre.core.lda import normalize_length
from timbre.core.telephone import simulate_telephone_channel
from timbre.engine.frontend.utterance import Utterance
from timbre.engine.methods.onnx_network import OnnxNetwork
from timbre.results import WIDEBAND_HZ


@dataclass(frozen=True, eq=False)
class OnnxExtractor:
    """Also embeds each recording at the other bandwidth, to reduce the mismatch of telephone and wideband audio."""

    network: OnnxNetwork
    other_band_weight: float = 0.0  # 0 disables the augmentation
    wideband_hz: float = WIDEBAND_HZ
    harmonics_gain: float = 0.02

    def accumulate_statistics(self, utterance: Utterance) -> Floats:
        """Return the embedding vector itself: the network pools over frames, and gains nothing from batching."""
        vector = self.network.embed_utterance(utterance)
        if not self.other_band_weight:
            return vector
        is_wideband = utterance.quality.bandwidth_hz >= self.wideband_hz
        augmented = _simulate_telephone_call(utterance) if is_wideband else self._extend_bandwidth(utterance)
        other_direction = normalize_length(self.network.embed_utterance(augmented))
        direction = normalize_length(normalize_length(vector) + self.other_band_weight * other_direction)
        return direction * np.linalg.norm(vector)

    def extract_vectors(self, statistics: Sequence[Floats]) -> Floats:
        return np.array(statistics)

    def _extend_bandwidth(self, utterance: Utterance) -> Utterance:
        """Full-wave rectification regenerates harmonics outside the telephone band."""
        harmonics = np.diff(np.abs(utterance.samples), prepend=np.float32(0))
        return replace(utterance, samples=utterance.samples + self.harmonics_gain * harmonics)


def _simulate_telephone_call(utterance: Utterance) -> Utterance:
    """The noise has a fixed seed and starts at the first speech frame, so the result is invariant to padding."""
    cropped = utterance.select_frames(np.flatnonzero(utterance.speech_mask))
    return replace(cropped, samples=simulate_telephone_channel(cropped.samples, np.random.default_rng(0)))
