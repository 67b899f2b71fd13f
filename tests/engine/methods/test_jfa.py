from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support.jfa import (
    CONVERGED_SWEEP_COUNT,
    build_dense_matrices,
    build_speaker_loadings,
    compute_naive_posterior,
    make_random_jfa,
    sample_speakers,
)
from tests.support.supervectors import (
    compute_relative_error,
    make_random_gmm,
)
from timbre.core.subspace_em import compute_log_density


@pytest.fixture
def rng():
    return np.random.default_rng(4)


@pytest.fixture
def ubm(rng):
    return make_random_gmm(rng, mean_deviation=12)


def test_posterior_matches_dense_joint_posterior(ubm, rng):
    model = make_random_jfa(rng, ubm)
    statistics, _ = sample_speakers(rng, ubm, model, [3])
    expected, _, _ = compute_naive_posterior(model, statistics, build_speaker_loadings(model, 3))
    v, _, d = build_dense_matrices(model)

    posterior = model.compute_posterior(statistics, np.array([3]), CONVERGED_SWEEP_COUNT)
    _, offset = model.estimate_speaker(statistics)

    actual = np.concatenate([posterior.factors[0, :2], *posterior.factors[:, 2:], *posterior.z_means[0]])
    assert_allclose(actual, expected)
    assert compute_relative_error((offset * ubm.deviations).ravel(), v @ expected[:2] + d @ expected[8:]) < 0.02


def test_exact_score_marginalizes_channel_and_linear_score_is_its_derivative(ubm, rng):
    model = make_random_jfa(rng, ubm)
    probes, _ = sample_speakers(rng, ubm, model, [1, 1, 1])
    offsets = 0.3 * rng.normal(size=(2, *ubm.means.shape))

    def compute_log_likelihood(index, offset):
        means = ubm.means + offset * ubm.deviations
        speaker_model = replace(model, joint_model=replace(model.joint_model, means=means))
        gain = compute_naive_posterior(speaker_model, probes[[index]], build_dense_matrices(model)[1])[2]
        return compute_log_density(probes[index], means, ubm.variances) + gain

    expected = [
        [(compute_log_likelihood(index, offset) - compute_log_likelihood(index, 0)) / 30 for index in range(3)]
        for offset in offsets
    ]

    assert_allclose(model.compute_exact_scores(offsets, probes), expected)
    assert_allclose(
        model.compute_linear_scores(offsets, probes),
        model.compute_exact_scores(1e-7 * offsets, probes) / 1e-7,
        atol=1e-6,
    )
