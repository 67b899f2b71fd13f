from dataclasses import replace

import numpy as np
import pytest

from timbre.engine.methods.gmm_ubm import GmmUbmMethod, score_frames, score_statistics
from timbre.engine.methods.supervector import SupervectorCohort
from timbre.engine.templates import stack_templates


@pytest.fixture(scope="module")
def method(model):
    return GmmUbmMethod(model.method.extractors[0].aligner, None, 16.0)


def test_gmm_ubm_scores_frames_if_present_and_statistics_otherwise(method, utterances):
    reference, probe = method.extract_embeddings(utterances[:2])
    templates, ubm = method.build_template([reference]).to_batch(), method.aligner.ubm
    offsets = templates.get_field("offset").reshape(1, *ubm.means.shape)
    statistics = method.aligner.accumulate_statistics(probe.frames)[None]

    scores = method.score_templates(templates, [probe, replace(probe, frames=None)])

    expected = [score_frames(ubm, offsets, probe.frames, 5).item(), score_statistics(ubm, offsets, statistics).item()]
    assert scores[0] == pytest.approx(expected, abs=1e-5)


def test_ztnorm_matches_reference_formula(method, utterances):
    rng, ubm = np.random.default_rng(0), method.aligner.ubm
    cohort = SupervectorCohort(
        rng.normal(0, 0.1, (6, *ubm.means.shape)), 100 * ubm.weights, rng.normal(size=(6, *ubm.means.shape))
    )
    normalized_method = replace(method, cohort=cohort)
    embeddings = method.extract_embeddings(utterances)
    templates = stack_templates(normalized_method.build_template([embedding]) for embedding in embeddings[:2])
    probe = embeddings[2]

    def compute_znorm_score(offset):
        penalty = 0.5 * (cohort.counts[:, None] * offset**2).sum()
        cohort_scores = [((offset * sums).sum() - penalty) / cohort.counts.sum() for sums in cohort.whitened_sums]
        return (score_frames(ubm, offset[None], probe.frames, 5).item() - np.mean(cohort_scores)) / np.std(
            cohort_scores
        )

    cohort_scores = [compute_znorm_score(offset) for offset in cohort.offsets]
    offsets = templates.get_field("offset").reshape(2, *ubm.means.shape)
    expected = [(compute_znorm_score(offset) - np.mean(cohort_scores)) / np.std(cohort_scores) for offset in offsets]
    assert normalized_method.score_templates(templates, [probe])[:, 0] == pytest.approx(expected, rel=1e-3)
