import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import eigh
from scipy.stats import multivariate_normal

from tests.support.supervectors import assert_nondecreasing, compute_relative_error
from timbre.core import plda
from timbre.core.lda import ScatterStatistics, fit_lda, fit_wccn, normalize_length
from timbre.core.plda import Plda, PldaPrior

MEAN = np.array([1.0, -2, 0.5])
BETWEEN = np.array([[3.0, 1, 0], [1, 2, -0.5], [0, -0.5, 0.4]])
WITHIN = np.array([[1.0, -0.3, 0.2], [-0.3, 0.5, 0], [0.2, 0, 2]])
TRUE_PLDA = Plda.from_covariances(MEAN, BETWEEN, WITHIN)
NO_PRIOR = PldaPrior(np.eye(3), np.eye(3), 0)


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def sample_vectors(rng, count, mean=MEAN, within=WITHIN):
    speakers = np.repeat(np.arange(count), rng.integers(1, 6, count))
    speaker_means = rng.multivariate_normal(mean, BETWEEN, count)
    return speaker_means[speakers] + rng.multivariate_normal(np.zeros(3), within, len(speakers)), speakers


def compute_same_speaker_likelihood(vectors):
    n = len(vectors)
    covariance = np.kron(np.ones((n, n)), BETWEEN) + np.kron(np.eye(n), WITHIN)
    return multivariate_normal(np.tile(MEAN, n), covariance).logpdf(vectors.ravel())


def score_probes(model, enrollment, probes):
    return model.expand_probes(model.project_vectors(probes)) @ model.build_template(
        model.project_vectors(enrollment).mean(axis=0), len(enrollment)
    )


@pytest.mark.parametrize("count", [1, 3, plda.MAX_RECORDINGS])
def test_score_equals_log_ratio_of_joint_to_separate_likelihoods(rng, count):
    enrollment, probes = rng.normal(size=(count, 3)), rng.normal(size=(4, 3))
    separate_likelihoods = [
        compute_same_speaker_likelihood(enrollment) + compute_same_speaker_likelihood(probe[None]) for probe in probes
    ]
    joint_likelihoods = [compute_same_speaker_likelihood(np.vstack([enrollment, probe])) for probe in probes]
    assert_allclose(score_probes(TRUE_PLDA, enrollment, probes), np.subtract(joint_likelihoods, separate_likelihoods))


def test_build_template_caps_recording_count():
    assert_allclose(TRUE_PLDA.build_template(MEAN, 500), TRUE_PLDA.build_template(MEAN, plda.MAX_RECORDINGS))


def test_objective_equals_log_likelihood(rng):
    vectors, speakers = sample_vectors(rng, 10)
    expected = sum(compute_same_speaker_likelihood(vectors[speakers == speaker]) for speaker in range(10))
    assert_allclose(
        plda.compute_objective(TRUE_PLDA, ScatterStatistics.from_vectors(vectors, speakers), NO_PRIOR),
        expected / len(vectors),
    )


def test_update_plda_matches_naive_loop(rng):
    vectors, speakers = sample_vectors(rng, 10)
    between, within = np.zeros((2, 3, 3))
    for speaker in range(10):
        speaker_vectors = vectors[speakers == speaker] - MEAN
        covariance = np.linalg.inv(np.linalg.inv(BETWEEN) + len(speaker_vectors) * np.linalg.inv(WITHIN))
        speaker_mean = covariance @ np.linalg.inv(WITHIN) @ speaker_vectors.sum(axis=0)
        between += np.outer(speaker_mean, speaker_mean) + covariance
        within += sum(np.outer(vector - speaker_mean, vector - speaker_mean) + covariance for vector in speaker_vectors)
    scatter = ScatterStatistics.from_vectors(vectors[speakers < 4], speakers[speakers < 4])
    scatter += ScatterStatistics.from_vectors(vectors[speakers >= 4], speakers[speakers >= 4])

    assert_allclose(
        plda.update_plda(TRUE_PLDA, scatter, NO_PRIOR).compute_covariances(), [between / 10, within / len(vectors)]
    )


@pytest.mark.parametrize("count", [2, 50])
def test_em_never_decreases_objective(rng, count):
    scatter = ScatterStatistics.from_vectors(*sample_vectors(rng, count))
    assert_nondecreasing(plda.train_plda(scatter, PldaPrior.from_scatter(scatter))[1])


def test_em_recovers_known_covariances(rng):
    scatter = ScatterStatistics.from_vectors(*sample_vectors(rng, 5000))
    between, within = plda.train_plda(scatter, PldaPrior.from_scatter(scatter), iteration_count=30)[
        0
    ].compute_covariances()
    assert compute_relative_error(between, BETWEEN) < 0.05
    assert compute_relative_error(within, WITHIN) < 0.05


def test_adapt_plda_updates_mean_and_weights_prior_covariances(rng):
    scatter = ScatterStatistics.from_vectors(*sample_vectors(rng, 2000, mean=MEAN + 3, within=2 * WITHIN))
    weak_prior_model, strong_prior_model = (plda.adapt_plda(TRUE_PLDA, scatter, weight) for weight in (1, 1e7))
    assert_allclose(strong_prior_model.mean, MEAN + 3, atol=0.15)
    assert compute_relative_error(weak_prior_model.compute_covariances()[1], 2 * WITHIN) < 0.06
    assert compute_relative_error(strong_prior_model.compute_covariances()[1], WITHIN) < 0.01


def test_wccn_and_lda_match_their_definitions(rng):
    vectors, speakers = sample_vectors(rng, 200)
    scatter = ScatterStatistics.from_vectors(vectors, speakers)
    normalized = ScatterStatistics.from_vectors(fit_wccn(scatter, 0)(vectors), speakers)
    assert_allclose(normalized.within / (len(vectors) - 200), np.eye(3), atol=1e-5)
    assert_allclose(normalized.mean, 0, atol=1e-5)
    expected_directions = normalize_length(eigh(scatter.between, scatter.within)[1].T[::-1])[:2]
    assert_allclose(np.abs(np.vecdot(fit_lda(scatter, 2, 0).matrix.T, expected_directions)), 1, atol=1e-5)


@pytest.mark.parametrize(
    ("rows", "speakers"),
    [
        ([0, 1, 2, 3], "aabb"),
        ([0, 1, 2, 3], "abcd"),
        ([0, 0, 1, 1, 2, 2], "aabbcc"),
        ([0, 1, 2], "aaa"),
        ([0, 0, 0, 0], "aabb"),
    ],
    ids=["few speakers", "single recordings", "repeated recordings", "one speaker", "identical vectors"],
)
def test_degenerate_training_data_yields_finite_scores(rng, rows, speakers):
    vectors = rng.normal(size=(4, 30)).astype(np.float32)[rows]
    for fit_projection in (fit_wccn, lambda scatter: fit_lda(scatter, 20)):
        projected = normalize_length(fit_projection(ScatterStatistics.from_vectors(vectors, list(speakers)))(vectors))
        scatter = ScatterStatistics.from_vectors(projected, list(speakers))
        model, objectives = plda.train_plda(scatter, PldaPrior.from_scatter(scatter))
        actual = score_probes(model, projected[:1], projected)
        assert actual.dtype == np.float32
        assert np.isfinite([*actual, *objectives]).all()
