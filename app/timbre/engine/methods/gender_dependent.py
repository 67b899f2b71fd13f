"""Gender-dependent models of any method. The audio selects the model, and the selection is never reported."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from timbre.core.arrays import Floats
from timbre.core.gmm import GaussianMixture
from timbre.core.spectrum import SAMPLE_RATE
from timbre.engine.frontend.features import FeatureExtractor
from timbre.engine.frontend.utterance import Utterance
from timbre.engine.methods.protocol import Method
from timbre.engine.speaker_embedding import SpeakerEmbedding
from timbre.engine.templates import SpeakerTemplate, TemplateBatch, TemplateLayout

_MAX_BATCH_SAMPLES = 1500 * SAMPLE_RATE  # bounds the audio that is retained for the second method

# Stored layout of an embedding vector: the margin, the length of the first method's vector, then both vectors.
_MARGIN_INDEX, _FIRST_LENGTH_INDEX, _HEADER_LENGTH = 0, 1, 2


@dataclass(frozen=True, eq=False)
class GenderSelector:
    feature_extractor: FeatureExtractor
    gmms: tuple[GaussianMixture, GaussianMixture]

    def compute_margin(self, utterance: Utterance) -> float:
        """Return the log-likelihood ratio of the second GMM to the first. It is additive over recordings."""
        frames = self.feature_extractor.extract_features(utterance)
        first, second = (gmm.accumulate_statistics(frames).log_likelihood for gmm in self.gmms)
        return second - first


@dataclass(frozen=True, eq=False)
class GenderDependentMethod:
    """The template selects the method that scores a probe, so an embedding holds the vectors of both methods."""

    supports_float16_templates: ClassVar[bool] = False

    selector: GenderSelector
    methods: tuple[Method, Method]

    @cached_property
    def template_layout(self) -> TemplateLayout:
        padded_length = max(method.template_layout.length for method in self.methods)
        return TemplateLayout({"method_index": 1, "template_length": 1, "padded_template": padded_length})

    def extract_embeddings(self, utterances: Iterable[Utterance]) -> list[SpeakerEmbedding]:
        return [embedding for batch in _split_batches(utterances) for embedding in self._extract_batch(batch)]

    def export_embedding(self, embedding: SpeakerEmbedding) -> Floats:
        """Truncate to the shorter of the two methods' vectors, since the length would reveal the selection."""
        vectors = [
            method.export_embedding(_get_method_embedding(embedding, index))
            for index, method in enumerate(self.methods)
        ]
        return vectors[_select_method_index([embedding])][: min(map(len, vectors))]

    def build_template(self, embeddings: Sequence[SpeakerEmbedding]) -> SpeakerTemplate:
        index = _select_method_index(embeddings)
        method_embeddings = [_get_method_embedding(embedding, index) for embedding in embeddings]
        vector = self.methods[index].build_template(method_embeddings).vector
        padding_length = max(method.template_layout.length for method in self.methods) - len(vector)
        return self.template_layout.build_template(
            method_index=np.array([index], vector.dtype),
            template_length=np.array([len(vector)], vector.dtype),
            padded_template=np.pad(vector, (0, padding_length)),
        )

    def score_templates(self, templates: TemplateBatch, probes: Sequence[SpeakerEmbedding]) -> Floats:
        scores = np.empty((len(templates), len(probes)), templates.matrix.dtype)
        for index, method in enumerate(self.methods):
            row_indices = np.flatnonzero(templates.get_field("method_index") == index)
            if len(row_indices):
                layout = method.template_layout
                batch = TemplateBatch(layout, templates.get_field("padded_template")[row_indices, : layout.length])
                method_probes = [_get_method_embedding(probe, index) for probe in probes]
                scores[row_indices] = method.score_templates(batch, method_probes)
        return scores

    def _extract_batch(self, utterances: Sequence[Utterance]) -> Iterator[SpeakerEmbedding]:
        method_embeddings = (method.extract_embeddings(utterances) for method in self.methods)
        for utterance, first, second in zip(utterances, *method_embeddings, strict=True):
            header = np.array([self.selector.compute_margin(utterance), len(first.vector)], first.vector.dtype)
            # Both methods have the same recipe, so the frames of the first also serve the second.
            yield replace(first, vector=np.concatenate([header, first.vector, second.vector]))


def _split_batches(utterances: Iterable[Utterance]) -> Iterator[list[Utterance]]:
    batch: list[Utterance] = []
    sample_count = 0
    for utterance in utterances:
        batch.append(utterance)
        sample_count += len(utterance.samples)
        if sample_count >= _MAX_BATCH_SAMPLES:
            yield batch
            batch, sample_count = [], 0
    yield batch


def _select_method_index(embeddings: Sequence[SpeakerEmbedding]) -> int:
    return int(sum(embedding.vector[_MARGIN_INDEX] for embedding in embeddings) > 0)


def _get_method_embedding(embedding: SpeakerEmbedding, method_index: int) -> SpeakerEmbedding:
    vectors = np.split(embedding.vector[_HEADER_LENGTH:], [int(embedding.vector[_FIRST_LENGTH_INDEX])])
    return replace(embedding, vector=vectors[method_index])
