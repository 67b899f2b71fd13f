"""The base of GMM-UBM and JFA (Hu's slides), in which a speaker is an offset of the UBM's mean supervector.

An embedding holds a recording's Baum-Welch statistics. C Gaussians, D features, K cohort members.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np

from timbre.core.arrays import Floats
from timbre.core.statistics import BaumWelchStatistics
from timbre.engine.frontend.utterance import Utterance
from timbre.engine.methods.alignment import Aligner
from timbre.engine.speaker_embedding import SpeakerEmbedding
from timbre.engine.templates import SpeakerTemplate, TemplateBatch, TemplateLayout

MAX_TEMPORARY_ELEMENTS = 1 << 22  # in the largest temporary array of scoring

_PROBE_BATCH_SIZE = 128


@dataclass(frozen=True, eq=False)
class SupervectorCohort:
    """Impostors for score normalization. They are sampled at random: none is a speaker of the corpus."""

    offsets: Floats  # (K, C, D) speaker models
    counts: Floats  # (C,) shared by all probes
    whitened_sums: Floats  # (K, C, D) probes, relative to the UBM


@dataclass(frozen=True, eq=False)
class SupervectorMethod(ABC):
    """Scores are ZT-normalized: by the template's scores for cohort probes, then by the cohort's for the probe."""

    supports_float16_templates: ClassVar[bool] = False

    aligner: Aligner
    cohort: SupervectorCohort | None
    min_deviation: float = field(default=1e-4, kw_only=True)  # cohort scores are equal if a corpus repeats one file

    @abstractmethod
    def estimate_offset(self, statistics: BaumWelchStatistics) -> Floats:
        """Return the (C, D) offset from the stacked statistics of one speaker."""

    @abstractmethod
    def export_embedding(self, embedding: SpeakerEmbedding) -> Floats: ...

    @abstractmethod
    def _score_statistics(self, offsets: Floats, probes: BaumWelchStatistics) -> Floats:
        """Return (templates, probes) log-likelihood ratios per frame."""

    @cached_property
    def template_layout(self) -> TemplateLayout:
        return TemplateLayout({"offset": self.aligner.ubm.means.size, "cohort_mean": 1, "cohort_deviation": 1})

    def extract_embeddings(self, utterances: Iterable[Utterance]) -> list[SpeakerEmbedding]:
        extract_features = self.aligner.feature_extractor.extract_features
        return [self._build_embedding(utterance, extract_features(utterance)) for utterance in utterances]

    def build_template(self, embeddings: Sequence[SpeakerEmbedding]) -> SpeakerTemplate:
        offset = self.estimate_offset(self._unpack_statistics(embeddings))
        return SpeakerTemplate(self.template_layout, self._build_templates(offset[None]).matrix[0])

    def score_templates(self, templates: TemplateBatch, probes: Sequence[SpeakerEmbedding]) -> Floats:
        batches = (probes[start : start + _PROBE_BATCH_SIZE] for start in range(0, len(probes), _PROBE_BATCH_SIZE))
        return np.hstack([self._compute_ztnorm_scores(templates, batch) for batch in batches])

    def _compute_ztnorm_scores(self, templates: TemplateBatch, probes: Sequence[SpeakerEmbedding]) -> Floats:
        scores = self._compute_znorm_scores(templates, probes)
        if self.cohort is None:
            return scores
        means, deviations = self._compute_cohort_moments(self._compute_znorm_scores(self._cohort_templates, probes))
        return (scores - means) / deviations

    def _compute_znorm_scores(self, templates: TemplateBatch, probes: Sequence[SpeakerEmbedding]) -> Floats:
        offsets = templates.get_field("offset").reshape(len(templates), *self.aligner.ubm.means.shape)
        raw_scores = self._score_offsets(offsets, probes)
        return (raw_scores - templates.get_field("cohort_mean")) / templates.get_field("cohort_deviation")

    def _score_offsets(self, offsets: Floats, probes: Sequence[SpeakerEmbedding]) -> Floats:
        return self._score_statistics(offsets, self._unpack_statistics(probes))

    def _build_templates(self, offsets: Floats) -> TemplateBatch:
        means: Floats = np.zeros(len(offsets), offsets.dtype)
        deviations: Floats = np.ones(len(offsets), offsets.dtype)
        if self.cohort is not None:
            means, deviations = self._compute_cohort_moments(self._score_statistics(offsets, self._cohort_probes).T)
        matrix = self.template_layout.join_fields(
            offset=offsets.reshape(len(offsets), -1), cohort_mean=means[:, None], cohort_deviation=deviations[:, None]
        )
        return TemplateBatch(self.template_layout, matrix)

    def _compute_cohort_moments(self, cohort_scores: Floats) -> tuple[Floats, Floats]:
        return cohort_scores.mean(axis=0), np.maximum(cohort_scores.std(axis=0), self.min_deviation)

    @cached_property
    def _cohort_templates(self) -> TemplateBatch:
        assert self.cohort is not None
        return self._build_templates(self.cohort.offsets)

    @cached_property
    def _cohort_probes(self) -> BaumWelchStatistics:
        assert self.cohort is not None
        ubm, counts, whitened_sums = self.aligner.ubm.diagonal, self.cohort.counts, self.cohort.whitened_sums
        sums = counts[:, None] * ubm.means + ubm.deviations * whitened_sums
        return BaumWelchStatistics(np.tile(counts, (len(sums), 1)), sums)

    def _build_embedding(self, utterance: Utterance, frames: Floats) -> SpeakerEmbedding:
        statistics = self.aligner.accumulate_statistics(frames)
        return SpeakerEmbedding(np.concatenate([statistics.counts, statistics.sums.ravel()]), utterance.quality)

    def _unpack_statistics(self, embeddings: Sequence[SpeakerEmbedding]) -> BaumWelchStatistics:
        shape = self.aligner.ubm.means.shape
        counts, sums = np.hsplit(np.array([embedding.vector for embedding in embeddings]), [shape[0]])
        return BaumWelchStatistics(counts, sums.reshape(len(sums), *shape))
