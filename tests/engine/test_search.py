from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support.audio import synthesize_utterance
from timbre.core.float16 import convert_to_float16
from timbre.core.waveform import Waveform
from timbre.engine.model import Model
from timbre.engine.search import search_templates
from timbre.engine.templates import TemplateBatch, stack_templates


@pytest.fixture(scope="module")
def probes(model):
    embeddings = [model.extract_embedding(Waveform((synthesize_utterance(speaker, 0),))) for speaker in range(9)]
    return [
        replace(embedding, quality=replace(embedding.quality, bandwidth_hz=bandwidth_hz))
        for embedding in embeddings
        for bandwidth_hz in (8000, 4000)
    ]


@pytest.fixture(scope="module")
def gallery(model, probes):
    """Wideband and telephone templates, with some duplicates."""
    rng = np.random.default_rng(0)
    matrix = stack_templates(model.build_template([probe]) for probe in probes).matrix
    mixtures = [rng.dirichlet(np.full(9, 0.3), 2600).astype(np.float32) @ matrix[band::2] for band in (0, 1)]
    return TemplateBatch(model.template_layout, np.concatenate([*mixtures, matrix, matrix]))


@pytest.mark.parametrize("count", [1, 5, 1000, 10_000])
@pytest.mark.parametrize("relative_error", [0, 0.2])
def test_search_templates_matches_exhaustive_scoring(model, probes, gallery, count, relative_error):
    gains = 1 + np.random.default_rng(1).normal(0, relative_error, gallery.matrix.shape)
    float16_gallery = replace(gallery, matrix=convert_to_float16(gallery.matrix * gains))
    for probe in probes[:4]:
        expected = model.score_templates(gallery, [probe])[:, 0]
        indices, scores = search_templates(model, gallery, lambda: float16_gallery, probe, count)
        assert len(set(indices)) == min(count, len(gallery))
        assert_allclose(scores, np.sort(expected)[::-1][:count], atol=1e-3)
        assert_allclose(scores, expected[indices], atol=1e-3)
        assert relative_error or np.abs(model.score_templates(float16_gallery, [probe])[:, 0] - expected).max() < 0.02


def test_search_templates_scores_only_candidates_in_float32(model, probes, gallery, monkeypatch):
    batches, score_templates = [], Model.score_templates

    def record_batch(self, templates, probes):
        batches.append(templates)
        return score_templates(self, templates, probes)

    monkeypatch.setattr(Model, "score_templates", record_batch)
    search_templates(model, gallery, lambda: replace(gallery, matrix=convert_to_float16(gallery.matrix)), probes[0], 5)

    assert [batch.matrix.dtype for batch in batches] == [np.float16, np.float32]
    assert len(batches[1]) < len(gallery) / 10
