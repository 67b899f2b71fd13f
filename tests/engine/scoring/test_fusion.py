import numpy as np
import pytest

from timbre.core.lda import Projection
from timbre.core.plda import Plda
from timbre.engine.scoring.backend import Backend
from timbre.engine.scoring.fusion import ScoreFusion
from timbre.engine.templates import stack_templates

WEIGHTS = (1, 2.5)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def backends(rng):
    plda = Plda(rng.normal(0, 0.1, 4), 3 * rng.normal(size=(4, 4)), np.array([5.0, 2, 1, 0.5]))
    return (
        Backend(Projection(rng.normal(size=6), rng.normal(size=(6, 4))), plda),
        Backend(Projection(rng.normal(size=3), rng.normal(size=(3, 3))), None),
    )


def compute_weighted_sum(backends, enrollment, probe):
    return sum(
        weight * backend.compute_weights(enrollment[:, columns]) @ backend.expand_probes(probe[None, columns])[0]
        for backend, weight, columns in zip(backends, WEIGHTS, (slice(6), slice(6, 9)), strict=True)
    )


def test_cosine_backend_scores_probe_against_mean_direction(rng, backends):
    backend, enrollment, probe = backends[1], rng.normal(size=(3, 3)), rng.normal(size=(1, 3))
    projected = (np.vstack([enrollment, probe]) - backend.projection.mean) @ backend.projection.matrix
    directions = projected / np.linalg.norm(projected, axis=1, keepdims=True)
    mean = directions[:3].mean(axis=0)
    actual = backend.compute_weights(enrollment) @ backend.expand_probes(probe)[0]
    assert actual == pytest.approx(mean @ directions[3] / np.linalg.norm(mean))


def test_fused_score_is_weighted_sum_of_backend_scores(rng, backends):
    fusion, enrollment, probe = ScoreFusion(backends, WEIGHTS, None), rng.normal(size=(3, 9)), rng.normal(size=9)
    actual = fusion.score_templates(fusion.build_template(enrollment).to_batch(), probe[None]).item()
    assert actual == pytest.approx(compute_weighted_sum(backends, enrollment, probe))


def test_asnorm_standardizes_by_top_tenth_of_cohort_on_each_side(rng, backends):
    cohort, probes = rng.normal(size=(50, 9)), rng.normal(size=(2, 9))
    enrollments = [rng.normal(size=(count, 9)) for count in (1, 3, 12)]
    fusion = ScoreFusion(backends, WEIGHTS, cohort)

    scores = fusion.score_templates(stack_templates(map(fusion.build_template, enrollments)), probes)

    for (row, column), score in np.ndenumerate(scores):
        enrollment, probe = enrollments[row], probes[column]
        top_scores = (
            sorted(compute_weighted_sum(backends, enrollment, member) for member in cohort)[-5:],
            sorted(compute_weighted_sum(backends, member[None], probe) for member in cohort)[-5:],
        )
        raw_score = compute_weighted_sum(backends, enrollment, probe)
        assert score == pytest.approx(sum((raw_score - np.mean(side)) / np.std(side) for side in top_scores))


def test_normalize_vectors_returns_unit_length(rng, backends):
    assert np.linalg.norm(ScoreFusion(backends, WEIGHTS, None).normalize_vectors(rng.normal(size=9))) == pytest.approx(
        1
    )
