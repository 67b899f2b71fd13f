import numpy as np
import pytest

from timbre.engine.methods import gender_dependent
from timbre.engine.methods.gender_dependent import GenderDependentMethod, GenderSelector
from timbre.engine.methods.gmm_ubm import GmmUbmMethod
from timbre.engine.templates import stack_templates


@pytest.mark.parametrize("max_batch_samples", [1, 10**9])
def test_template_selects_method_that_scores_every_probe(model, utterances, monkeypatch, max_batch_samples):
    monkeypatch.setattr(gender_dependent, "_MAX_BATCH_SAMPLES", max_batch_samples)
    aligner = model.method.extractors[0].aligner
    speaker_gmms = tuple(
        aligner.ubm.adapt_means(aligner.accumulate_statistics(aligner.feature_extractor.extract_features(utterance)), 1)
        for utterance in utterances[:2]
    )
    methods = GmmUbmMethod(aligner, None, 16.0), model.method  # with different template and embedding lengths
    combined = GenderDependentMethod(GenderSelector(aligner.feature_extractor, speaker_gmms), methods)

    embeddings = combined.extract_embeddings(utterances)
    templates = stack_templates(combined.build_template([embedding]) for embedding in embeddings[:2])
    scores = combined.score_templates(templates, embeddings)

    for index, method in enumerate(methods):
        probes = method.extract_embeddings(utterances)
        expected = method.score_templates(method.build_template([probes[index]]).to_batch(), probes)[0]
        np.testing.assert_allclose(scores[index], expected, atol=1e-2)
    assert len({len(combined.export_embedding(embedding)) for embedding in embeddings}) == 1
