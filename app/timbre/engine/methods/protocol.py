from collections.abc import Iterable, Sequence
from typing import ClassVar, Protocol

from timbre.core.arrays import Floats
from timbre.engine.frontend.utterance import Utterance
from timbre.engine.speaker_embedding import SpeakerEmbedding
from timbre.engine.templates import SpeakerTemplate, TemplateBatch, TemplateLayout


class Method(Protocol):
    """A speaker-recognition method: a frozen dataclass with an entry in `timbre.bundles.components`."""

    supports_float16_templates: ClassVar[bool]  # whether `score_templates` accepts `convert_to_float16` matrices

    @property
    def template_layout(self) -> TemplateLayout: ...

    def extract_embeddings(self, utterances: Iterable[Utterance]) -> list[SpeakerEmbedding]:
        """Return one embedding per utterance. A batch shares the reads of model matrices without retaining audio."""

    def export_embedding(self, embedding: SpeakerEmbedding) -> Floats:
        """Return the vector that `embed` returns to users."""

    def build_template(self, embeddings: Sequence[SpeakerEmbedding]) -> SpeakerTemplate:
        """Combine the embeddings of one speaker."""

    def score_templates(self, templates: TemplateBatch, probes: Sequence[SpeakerEmbedding]) -> Floats:
        """Return (templates, probes) uncalibrated scores; higher means more similar."""
