"""The embedding method: concatenated vectors of one or more extractors, with one back end for each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Protocol

import numpy as np

from timbre.core.arrays import Floats
from timbre.core.float16 import convert_to_float32
from timbre.core.lda import normalize_length
from timbre.engine.frontend.utterance import Utterance
from timbre.engine.methods.onnx import OnnxExtractor
from timbre.engine.scoring.fusion import ScoreFusion
from timbre.engine.speaker_embedding import SpeakerEmbedding
from timbre.engine.templates import SpeakerTemplate, TemplateBatch, TemplateLayout
from timbre.results import WIDEBAND_HZ


class EmbeddingExtractor[Statistics](Protocol):
    """Extraction has two stages, so that the second can be batched without keeping any audio in memory."""

    def accumulate_statistics(self, utterance: Utterance) -> Statistics:
        """Reduce the utterance to a value of fixed size."""

    def extract_vectors(self, statistics: Sequence[Statistics]) -> Floats:
        """Return (utterances, R) vectors. A network's vector keeps its length, which only calibration uses."""


@dataclass(frozen=True, eq=False)
class EmbeddingMethod:
    supports_float16_templates: ClassVar[bool] = True

    extractors: tuple[EmbeddingExtractor[Any], ...]
    fusion: ScoreFusion
    wideband_fusion: ScoreFusion | None = None  # replaces `fusion` if both sides of a trial are wideband
    wideband_hz: float = WIDEBAND_HZ

    @cached_property
    def template_layout(self) -> TemplateLayout:
        if self.wideband_fusion is None:
            return self.fusion.template_layout
        return TemplateLayout(
            {"wideband": self.wideband_fusion.template_layout, "is_wideband": 1, "general": self.fusion.template_layout}
        )

    def extract_embeddings(self, utterances: Iterable[Utterance]) -> list[SpeakerEmbedding]:
        qualities = []
        batches: list[tuple[EmbeddingExtractor[Any], list[Any]]] = [(extractor, []) for extractor in self.extractors]
        for utterance in utterances:
            qualities.append(utterance.quality)
            for extractor, statistics in batches:
                statistics.append(extractor.accumulate_statistics(utterance))
        if not qualities:
            return []
        vectors = np.hstack([extractor.extract_vectors(statistics) for extractor, statistics in batches])
        return list(map(SpeakerEmbedding, vectors, qualities, strict=True))

    def export_embedding(self, embedding: SpeakerEmbedding) -> Floats:
        return self.fusion.normalize_vectors(self._stack_directions([embedding])[0])

    def build_template(self, embeddings: Sequence[SpeakerEmbedding]) -> SpeakerTemplate:
        vectors = self._stack_directions(embeddings)
        if self.wideband_fusion is None:
            return self.fusion.build_template(vectors)
        return self.template_layout.build_template(
            wideband=self.wideband_fusion.build_template(vectors).vector,
            is_wideband=[all(map(self._is_wideband, embeddings))],
            general=self.fusion.build_template(vectors).vector,
        )

    def score_templates(self, templates: TemplateBatch, probes: Sequence[SpeakerEmbedding]) -> Floats:
        vectors = self._stack_directions(probes)
        if self.wideband_fusion is None:
            return self.fusion.score_templates(templates, vectors)
        template_flags = convert_to_float32(templates.get_field("is_wideband")) > 0
        wideband_mask = np.outer(template_flags, [*map(self._is_wideband, probes)])
        if not wideband_mask.any():
            return self.fusion.score_templates(templates.get_section("general"), vectors)
        scores = self.wideband_fusion.score_templates(templates.get_section("wideband"), vectors)
        if not wideband_mask.all():
            general_scores = self.fusion.score_templates(templates.get_section("general"), vectors)
            np.copyto(scores, general_scores, where=~wideband_mask)
        return scores

    def _stack_directions(self, embeddings: Sequence[SpeakerEmbedding]) -> Floats:
        """Return one row per embedding, with each network's vector at unit length."""
        vectors = np.array([embedding.vector for embedding in embeddings])
        for extractor, column_slice in zip(self.extractors, self.fusion.column_slices, strict=True):
            if isinstance(extractor, OnnxExtractor):
                vectors[:, column_slice] = normalize_length(vectors[:, column_slice])
        return vectors

    def _is_wideband(self, embedding: SpeakerEmbedding) -> bool:
        return embedding.quality.bandwidth_hz >= self.wideband_hz
