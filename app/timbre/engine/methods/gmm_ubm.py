"""GMM-UBM: the log-likelihood ratio per frame between a MAP-adapted speaker model and the UBM (Hu's baseline).

A speaker is the (C, D) offset of the adapted means from the UBM's, in units of the UBM's standard deviations.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from timbre.core.arrays import Floats, Integers
from timbre.core.gmm import Gmm
from timbre.core.statistics import BaumWelchStatistics
from timbre.engine.frontend.utterance import Utterance
from timbre.engine.methods.supervector import MAX_TEMPORARY_ELEMENTS, SupervectorMethod
from timbre.engine.speaker_embedding import SpeakerEmbedding

_LOG_RATIO_FLOOR = -40.0  # prevents denormal exponentials


@dataclass(frozen=True, eq=False)
class GmmUbmMethod(SupervectorMethod):
    relevance_factor: float
    top_gaussian_count: int = 5  # the others contribute little to a frame's likelihood (Reynolds et al., 2000)

    def estimate_offset(self, statistics: BaumWelchStatistics) -> Floats:
        counts, sums = statistics.counts.sum(axis=0), statistics.sums.sum(axis=0, dtype=statistics.counts.dtype)
        return estimate_speaker_offset(
            self.aligner.ubm.diagonal, BaumWelchStatistics(counts, sums), self.relevance_factor
        )

    def export_embedding(self, embedding: SpeakerEmbedding) -> Floats:
        """Return the mean supervector, weighted so that distances approximate the KL divergence of the GMMs."""
        offset = self.estimate_offset(self._unpack_statistics([embedding]))
        return (np.sqrt(self.aligner.ubm.weights)[:, None] * offset).ravel()

    def _build_embedding(self, utterance: Utterance, frames: Floats) -> SpeakerEmbedding:
        return replace(super()._build_embedding(utterance, frames), frames=frames)

    def _score_statistics(self, offsets: Floats, probes: BaumWelchStatistics) -> Floats:
        return score_statistics(self.aligner.ubm.diagonal, offsets, probes)

    def _score_offsets(self, offsets: Floats, probes: Sequence[SpeakerEmbedding]) -> Floats:
        columns = []
        for probe in probes:
            if probe.frames is None:  # a stored embedding has statistics only
                columns.append(super()._score_offsets(offsets, [probe])[:, 0])
            else:
                columns.append(score_frames(self.aligner.ubm.diagonal, offsets, probe.frames, self.top_gaussian_count))
        return np.column_stack(columns)


def estimate_speaker_offset(ubm: Gmm, statistics: BaumWelchStatistics, relevance_factor: float) -> Floats:
    return (ubm.adapt_means(statistics, relevance_factor).means - ubm.means) / ubm.deviations


def score_frames(ubm: Gmm, offsets: Floats, frames: Floats, top_count: int) -> Floats:
    """Return (templates,) scores, summing both GMMs over the UBM's `top_count` Gaussians of each frame."""
    top_count = min(top_count, len(ubm.weights))
    selections = (_select_top_gaussians(ubm, block, top_count) for block in ubm.split_frames(frames))
    top_indices, log_posteriors = map(np.concatenate, zip(*selections, strict=True))
    order = np.argsort(top_indices, axis=None, kind="stable")
    gaussian_indices = top_indices.ravel()[order]
    whitened = (frames[order // top_count] - ubm.means[gaussian_indices]) / ubm.deviations[gaussian_indices]
    unique_indices, starts = np.unique(gaussian_indices, return_index=True)
    groups = list(zip(unique_indices, np.split(order, starts[1:]), np.split(whitened, starts[1:]), strict=True))

    scores = []
    block_size = max(1, MAX_TEMPORARY_ELEMENTS // top_indices.size)
    for block in np.split(offsets, range(block_size, len(offsets), block_size)):
        terms = np.empty((top_indices.size, len(block)), whitened.dtype)
        for gaussian_index, term_indices, whitened_frames in groups:
            terms[term_indices] = whitened_frames @ block[:, gaussian_index].T
        terms += log_posteriors.reshape(-1, 1) - 0.5 * np.vecdot(block, block).T[top_indices.ravel()]
        scores.append(_compute_log_sum_exp(terms.reshape(*top_indices.shape, -1)).mean(axis=0, dtype=np.float64))
    return np.concatenate(scores).astype(whitened.dtype)


def score_statistics(ubm: Gmm, offsets: Floats, probes: BaumWelchStatistics) -> Floats:
    """Return (templates, probes) Jensen lower bounds on the scores, which need no frames."""
    whitened = probes.whiten_sums(ubm.means, ubm.deviations).reshape(len(probes.counts), -1)
    scores = offsets.reshape(len(offsets), -1) @ whitened.T - 0.5 * np.vecdot(offsets, offsets) @ probes.counts.T
    return scores / probes.counts.sum(axis=1)


def _select_top_gaussians(ubm: Gmm, frames: Floats, top_count: int) -> tuple[Integers, Floats]:
    """Return (T, top_count) indices of each frame's most likely Gaussians, and their renormalized log posteriors."""
    log_densities = ubm.compute_log_densities(frames)
    top_indices = np.argpartition(log_densities, -top_count, axis=1)[:, -top_count:].copy()
    top_log_densities = np.take_along_axis(log_densities, top_indices, axis=1)
    return top_indices, top_log_densities - _compute_log_sum_exp(top_log_densities)[:, None]


def _compute_log_sum_exp(terms: Floats) -> Floats:
    """Reduce over axis 1."""
    maxima = terms.max(axis=1, keepdims=True)
    return maxima[:, 0] + np.log(np.exp(np.maximum(terms - maxima, _LOG_RATIO_FLOOR)).sum(axis=1))
