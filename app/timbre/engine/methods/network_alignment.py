"""Alignment by a phone or character recognizer: its posteriors are the distribution q(Z) of He et al.

C is the number of classes, T of speech frames.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, override

import numpy as np
from numpy.typing import NDArray
from scipy import special

from timbre.core.arrays import Floats
from timbre.core.spectrum import FRAME_LENGTH, FRAME_SHIFT, FRAMES_PER_SECOND, SAMPLE_RATE
from timbre.core.statistics import BaumWelchStatistics
from timbre.engine.frontend.utterance import Utterance
from timbre.engine.methods.alignment import Aligner
from timbre.engine.methods.onnx_network import create_inference_session

_MIN_VARIANCE = 1e-7  # as in the input normalization of wav2vec 2.0
_MIN_OUTPUT_FRAMES_PER_SECOND = 10


@dataclass(frozen=True, eq=False)
class AlignmentNetwork:
    """Raises ValueError unless `content` maps (1, samples) standardized audio to (1, frames, classes) logits."""

    content: NDArray[np.uint8]
    excluded_classes: tuple[int, ...] = ()  # such as the CTC blank, which would take most frames
    temperature: float = 1.0
    max_chunk_frames: int = 15 * FRAMES_PER_SECOND  # bounds the memory of one forward pass

    def __post_init__(self) -> None:
        inputs = self._session.get_inputs()
        if [(len(node.shape), node.type) for node in inputs] != [(2, "tensor(float)")]:
            actual = ", ".join(f"{node.name} {node.type} {node.shape}" for node in inputs)
            raise ValueError(f"the network must have one float input of (batch, samples), but has {actual}")
        try:
            logits = self._run_network(np.random.default_rng(0).standard_normal(SAMPLE_RATE, np.float32))
        except Exception as error:
            raise ValueError(f"the network does not run on one second of audio: {error}") from error
        if logits.ndim != 2 or len(logits) < _MIN_OUTPUT_FRAMES_PER_SECOND or not np.isfinite(logits).all():
            raise ValueError("the network must return finite logits of (batch, frames, classes)")
        if not set(self.excluded_classes) < set(range(logits.shape[1])):
            raise ValueError(f"excluded_classes must be some, but not all, of 0 to {logits.shape[1] - 1}")

    def __reduce__(self) -> tuple[Any, ...]:
        """Omit the inference session: each worker process creates its own."""
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    def compute_posteriors(self, utterance: Utterance) -> Floats:
        """Return (T, C). Each speech frame takes the posteriors of the output frame that contains its center."""
        frame_count, blocks = len(utterance.speech_mask), []
        for chunk in np.array_split(np.arange(frame_count), -(-frame_count // self.max_chunk_frames)):
            if (chunk_mask := utterance.speech_mask[chunk]).any():
                stop = None if chunk[-1] == frame_count - 1 else chunk[-1] * FRAME_SHIFT + FRAME_LENGTH
                samples = utterance.samples[chunk[0] * FRAME_SHIFT : stop].astype(np.float32)
                logits = self._run_network((samples - samples.mean()) / np.sqrt(samples.var() + _MIN_VARIANCE))
                centers = np.flatnonzero(chunk_mask) * FRAME_SHIFT + FRAME_LENGTH // 2
                blocks.append(logits[centers * len(logits) // len(samples)])
        logits = np.delete(np.concatenate(blocks), np.array(self.excluded_classes, int), axis=1)
        return special.softmax(logits / self.temperature, axis=1)

    def _run_network(self, samples: Floats) -> Floats:
        return self._session.run(None, {self._session.get_inputs()[0].name: samples[None]})[0][0].astype(np.float32)

    @cached_property
    def _session(self) -> Any:
        return create_inference_session(self.content)


@dataclass(frozen=True, eq=False)
class NetworkAligner(Aligner):
    """`ubm` has one Gaussian per class. It centers and whitens the statistics, but aligns no frame."""

    network: AlignmentNetwork

    @override
    def align_utterance(self, utterance: Utterance, second_order: bool = False) -> BaumWelchStatistics:
        frames, posteriors = (
            self.feature_extractor.extract_features(utterance),
            self.network.compute_posteriors(utterance),
        )
        statistics = accumulate_aligned_statistics(frames, posteriors, second_order)
        if second_order:  # Jensen's bound (eq. 9), which is the log-likelihood only if q is the UBM's own posterior
            terms = posteriors * self.ubm.compute_log_densities(frames) + special.entr(posteriors)
            statistics = replace(statistics, log_likelihood=float(terms.sum(dtype=np.float64)))
        return self._scale_counts(statistics, len(frames))


def accumulate_aligned_statistics(frames: Floats, posteriors: Floats, second_order: bool) -> BaumWelchStatistics:
    """Return the statistics of eq. 11 for (T, D) `frames` under the (T, C) `posteriors`."""
    squares = posteriors.T @ np.square(frames, dtype=np.float64) if second_order else None
    return BaumWelchStatistics(posteriors.sum(axis=0), posteriors.T @ frames, squares)
