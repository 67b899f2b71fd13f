from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support.jfa import (
    CONVERGED_SWEEP_COUNT,
    build_dense_matrices,
    build_speaker_loadings,
    compute_naive_posterior,
    flatten_statistics,
    make_random_jfa,
    sample_speakers,
)
from tests.support.supervectors import (
    assert_nondecreasing,
    compute_outer_product,
    compute_relative_error,
    make_random_gmm,
)
from timbre.core.pca_initialization import accumulate_sketch, sample_random_basis
from timbre.core.subspace_em import compute_log_density
from timbre.training.methods.jfa import em


@pytest.fixture
def rng():
    return np.random.default_rng(4)


@pytest.fixture
def ubm(rng):
    return make_random_gmm(rng, mean_deviation=12)


def run_em(model, ubm, statistics, labels, iteration_count, update_model=em.update_parameters, sweep_count=None):
    bounds = []
    for _ in range(iteration_count):
        moments = em.accumulate_moments(model, statistics, labels, sweep_count)
        bounds.append(moments.joint.compute_lower_bound(ubm))
        model = update_model(model, moments)
    return model, bounds


@pytest.mark.parametrize("residual_scale", [0, 0.2])
def test_objective_equals_log_likelihood_without_residual_and_bounds_it_otherwise(ubm, rng, residual_scale):
    model = make_random_jfa(rng, ubm, residual_scale)
    statistics, labels = sample_speakers(rng, ubm, model, [1, 3, 2])
    expected = compute_log_density(statistics.sum_recordings(), ubm.means, ubm.variances)
    for label, recording_count in enumerate([1, 3, 2]):
        loadings = build_speaker_loadings(model, recording_count)
        expected += compute_naive_posterior(model, statistics[labels == label], loadings)[2]

    gap = expected - em.accumulate_moments(model, statistics, labels, CONVERGED_SWEEP_COUNT).joint.objective

    assert 0 < gap < 3 if residual_scale else gap == pytest.approx(0, abs=1e-8)


def test_update_loadings_matches_naive_loop(ubm, rng):
    model = make_random_jfa(rng, ubm)
    recording_counts = [1, 3, 2, 4, 2]
    statistics, labels = sample_speakers(rng, ubm, model, recording_counts)
    d = np.diag(build_dense_matrices(model)[2])
    rows = []
    for label, recording_count in enumerate(recording_counts):
        speaker_statistics, loadings = statistics[labels == label], build_speaker_loadings(model, recording_count)
        mean, covariance, _ = compute_naive_posterior(model, speaker_statistics, loadings)
        precision, factor_count = np.linalg.inv(covariance), 2 + 2 * recording_count
        covariance, z = np.linalg.inv(precision[:factor_count, :factor_count]), mean[factor_count:]
        for h, (n, f) in enumerate(zip(*flatten_statistics(model, speaker_statistics), strict=True)):
            indices = [0, 1, 2 + 2 * h, 3 + 2 * h]
            w = mean[indices]
            ww = np.outer(w, w) + covariance[np.ix_(indices, indices)]
            rows.append((n, f, w, ww, z, z**2 + 1 / np.diag(precision)[factor_count:]))

    actual = em.update_loadings(model, em.accumulate_moments(model, statistics, labels, CONVERGED_SWEEP_COUNT))

    actual_v, actual_u, actual_d = build_dense_matrices(actual)
    for i, squares in enumerate(statistics.sum_recordings().compute_squared_errors(ubm.means).ravel()):
        terms = [(n[i], f[i], w, ww, z[i], zz[i]) for n, f, w, ww, z, zz in rows]
        t = np.linalg.solve(
            sum(n * ww for n, _, _, ww, _, _ in terms), sum((f - n * d[i] * z) * w for n, f, w, _, z, _ in terms)
        )
        for n, f, w, ww, z, zz in terms:
            squares += n * (t @ ww @ t + 2 * (t @ w) * d[i] * z + d[i] ** 2 * zz) - 2 * f * (t @ w + d[i] * z)
        expected_d = sum((f - n * t @ w) * z for n, f, w, _, z, _ in terms) / sum(n * zz for n, *_, zz in terms)
        assert_allclose([*actual_v[i], *actual_u[i], actual_d[i, i]], [*t, expected_d], atol=1e-6)
        assert_allclose(actual.joint_model.variances.ravel()[i], squares / sum(n for n, *_ in terms), atol=1e-6)


@pytest.mark.parametrize("update_model", [em.update_loadings, em.apply_minimum_divergence, em.update_parameters])
def test_lower_bound_is_nondecreasing(ubm, rng, update_model):
    statistics, labels = sample_speakers(rng, ubm, make_random_jfa(rng, ubm), rng.integers(1, 5, 25))
    assert_nondecreasing(run_em(make_random_jfa(rng, ubm), ubm, statistics, labels, 8, update_model, sweep_count=15)[1])


def test_moments_are_additive_over_speakers_in_any_order(ubm, rng):
    model = make_random_jfa(rng, ubm)
    statistics, labels = sample_speakers(rng, ubm, model, [3] * 100, frame_count=10)
    partitions = np.flatnonzero(labels < 30), rng.permutation(np.flatnonzero(labels >= 30))
    first, second = (em.accumulate_moments(model, statistics[indices], labels[indices]) for indices in partitions)

    actual = em.update_parameters(model, first + second)

    expected = em.update_parameters(model, em.accumulate_moments(model, statistics[:], labels))
    for actual_matrix, expected_matrix in zip(
        build_dense_matrices(actual), build_dense_matrices(expected), strict=True
    ):
        assert_allclose(actual_matrix, expected_matrix)


def test_em_recovers_known_model_from_pca_initialization(rng):
    ubm = make_random_gmm(rng, component_count=10, feature_count=8, mean_deviation=12)
    expected = make_random_jfa(rng, ubm, residual_scale=0.3)
    statistics, labels = sample_speakers(rng, ubm, expected, [3] * 800, frame_count=150)

    def fit_pca(pca_statistics):
        basis = sample_random_basis(ubm, 2, rng)
        for _ in range(3):
            basis = accumulate_sketch(ubm, basis, pca_statistics).compute_basis()
        return accumulate_sketch(ubm, basis, pca_statistics).build_model(ubm)

    initial_model = em.initialize_model(
        fit_pca(em.sum_speaker_rows(statistics, labels)),
        fit_pca(em.remove_speaker_offsets(statistics, labels, ubm.means)),
    )
    actual, _ = run_em(initial_model, ubm, statistics, labels, 3)

    for actual_matrix, expected_matrix in zip(
        build_dense_matrices(actual), build_dense_matrices(expected), strict=True
    ):
        assert (
            compute_relative_error(compute_outer_product(actual_matrix), compute_outer_product(expected_matrix)) < 0.15
        )
    assert_allclose(actual.joint_model.variances, ubm.variances, rtol=0.05)


def test_adapt_parameters_updates_speaker_terms_and_keeps_channel_and_variances(ubm, rng):
    model = make_random_jfa(rng, ubm)
    v, u, d = build_dense_matrices(model)
    mean_shift = v @ [1.5, -1]
    population_model = replace(model, residual_scales=2 * model.residual_scales)
    statistics, labels = sample_speakers(rng, ubm, population_model, [2] * 150, frame_count=80, mean_shift=mean_shift)

    adapted, bounds = run_em(model, ubm, statistics, labels, 3, partial(em.adapt_parameters, prior_weight=5))

    adapted_v, adapted_u, adapted_d = build_dense_matrices(adapted)
    assert_nondecreasing(bounds)
    assert compute_relative_error((adapted.joint_model.means - ubm.means).ravel(), mean_shift) < 0.25
    assert not np.allclose(adapted_v, v)
    assert np.trace(adapted_d) > 1.5 * np.trace(d)
    assert_allclose(adapted_u, u)
    assert_allclose(adapted.joint_model.variances, ubm.variances)
