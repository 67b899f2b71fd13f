import numpy as np
import pytest

from timbre.core.lda import Projection
from timbre.engine.methods.embedding import EmbeddingMethod
from timbre.engine.scoring.backend import Backend
from timbre.engine.scoring.fusion import ScoreFusion
from timbre.engine.speaker_embedding import SpeakerEmbedding
from timbre.engine.templates import stack_templates
from timbre.results import AudioQuality


def test_wideband_fusion_applies_only_if_all_recordings_of_trial_are_wideband():
    backends = (Backend(Projection(np.zeros(2), np.eye(2)), None),)
    method = EmbeddingMethod((None,), ScoreFusion(backends, (1.0,), None), ScoreFusion(backends, (5.0,), None))
    wideband, narrowband = (
        SpeakerEmbedding(np.ones(2), AudioQuality(3, 30, bandwidth_hz, 0)) for bandwidth_hz in (6500, 6250)
    )
    templates = stack_templates(map(method.build_template, ([wideband], [wideband, narrowband], [narrowband])))

    assert method.score_templates(templates, [wideband, narrowband]) == pytest.approx(
        np.array([[5, 1], [1, 1], [1, 1]])
    )
    assert method.score_templates(templates[:1], [wideband]).item() == pytest.approx(5)
    assert method.score_templates(templates[:1], [narrowband]).item() == pytest.approx(1)


def test_extract_embeddings_returns_empty_list_for_no_utterances(model):
    assert model.method.extract_embeddings([]) == []
