from dataclasses import astuple, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal, norm

from tests.support.supervectors import (
    accumulate_recordings,
    assert_nondecreasing,
    compute_outer_product,
    compute_relative_error,
    compute_unwhitened_loadings,
    make_random_gmm,
    make_random_subspace,
    sample_frames,
)
from timbre.core import pca_initialization
from timbre.core import subspace_em as em
from timbre.core.gmm import FullGmm, Gmm
from timbre.core.statistics import BaumWelchStatistics, stack_statistics
from timbre.core.subspace import FactorAnalysisModel

CRITERIA = ["em", "ml", "map-me", "map-ebm"]


@pytest.fixture
def rng():
    return np.random.default_rng(2)


@pytest.fixture
def ubm(rng):
    return make_random_gmm(rng)


def sample_recordings(rng, ubm, subspace, count, frames):
    return [
        sample_frames(rng, ubm, frames, compute_unwhitened_loadings(subspace) @ rng.normal(size=subspace.rank))
        for _ in range(count)
    ]


def compute_naive_log_densities(weights, means, variances, frames):
    return np.log(weights) + norm.logpdf(frames[:, None], means, np.sqrt(variances)).sum(axis=2)


def compute_naive_statistics(ubm, frames):
    posteriors = softmax(compute_naive_log_densities(ubm.weights, ubm.means, ubm.variances, frames), axis=1)
    centered = frames[:, None] - ubm.means
    return posteriors.sum(axis=0), *(np.einsum("tc,tcd->cd", posteriors, centered**power) for power in (1, 2))


def compute_naive_posterior(subspace, z, f):
    """Return the posterior mean and covariance of eq. 17."""
    precision, linear = np.diag(1 / subspace.prior_variances), subspace.prior_mean / subspace.prior_variances
    for m, t in enumerate(compute_unwhitened_loadings(subspace)):
        precision = precision + z[m] * t.T @ np.diag(1 / subspace.variances[m]) @ t
        linear = linear + t.T @ (f[m] / subspace.variances[m])
    return np.linalg.inv(precision) @ linear, np.linalg.inv(precision)


def train_model(subspace, ubm, statistics, criterion, iteration_count):
    subspace, bounds = em.initialize_prior(criterion, subspace), []
    for _ in range(iteration_count):
        moments = em.accumulate_moments(subspace, statistics, criterion)
        bounds.append(moments.compute_lower_bound(ubm))
        subspace = em.update_parameters(subspace, moments, criterion)
    return subspace, bounds


def initialize_with_pca(ubm, statistics, rank, rng, pass_count=3):
    basis = pca_initialization.sample_random_basis(ubm, rank, rng)
    for _ in range(pass_count):
        sketch = pca_initialization.accumulate_sketch(
            ubm, basis, statistics[::2]
        ) + pca_initialization.accumulate_sketch(ubm, basis, statistics[1::2])
        basis = sketch.compute_basis()
    return sketch.build_model(ubm)


def test_estimate_factors_matches_equation_17(ubm, rng):
    subspace = replace(
        make_random_subspace(rng, ubm, 3), prior_mean=rng.normal(size=3), prior_variances=rng.uniform(1, 3, 3)
    )
    recordings = sample_recordings(rng, ubm, subspace, 300, frames=10)
    expected = [
        compute_naive_posterior(subspace, *compute_naive_statistics(ubm, frames)[:2])[0] for frames in recordings
    ]
    statistics = accumulate_recordings(ubm, recordings)
    posteriors = subspace.compute_posteriors(statistics.counts, subspace.whiten_sums(statistics))
    assert_allclose([precision.solve_system(linear) for precision, linear in posteriors], expected)
    assert_allclose(subspace.estimate_factors(statistics), expected, atol=1e-4)
    assert_allclose(subspace.estimate_factors(statistics[0]), expected[0], atol=1e-4)


@pytest.mark.parametrize("criterion", ["ml", "mml"])
def test_ml_factors_match_equation_12_and_stay_finite_when_singular(ubm, rng, criterion):
    subspace = em.initialize_prior(criterion, make_random_subspace(rng, ubm, 5))
    frames = sample_recordings(rng, ubm, subspace, 1, frames=2000)[0]
    no_prior = replace(subspace, prior_variances=np.full(5, np.inf))
    assert_allclose(
        subspace.estimate_factors(ubm.accumulate_statistics(frames)),
        compute_naive_posterior(no_prior, *compute_naive_statistics(ubm, frames)[:2])[0],
        atol=1e-3,
    )
    assert np.abs(subspace.estimate_factors(ubm.accumulate_statistics(np.full((1, 3), 9.0)))).max() < 100


@pytest.mark.parametrize("criterion", CRITERIA)
def test_updates_match_equations_13_and_14(ubm, rng, criterion):
    subspace = em.initialize_prior(criterion, make_random_subspace(rng, ubm, 2))
    recordings = sample_recordings(rng, ubm, subspace, 20, frames=30)
    zs, fs, ss = zip(*(compute_naive_statistics(ubm, frames) for frames in recordings), strict=True)
    ws, posterior_covariances = zip(
        *(compute_naive_posterior(subspace, z, f) for z, f in zip(zs, fs, strict=True)), strict=True
    )
    seconds = [np.outer(w, w) + (criterion == "em") * u for w, u in zip(ws, posterior_covariances, strict=True)]

    partial_moments = (
        em.accumulate_moments(subspace, accumulate_recordings(ubm, subset), criterion)
        for subset in (recordings[:7], recordings[7:])
    )
    moments = next(partial_moments) + next(partial_moments)
    fitted, updated_model = em.update_loadings(subspace, moments), em.update_parameters(subspace, moments, criterion)

    for m in range(4):
        left = sum(np.outer(f[m], w) for f, w in zip(fs, ws, strict=True))
        t = left @ np.linalg.inv(sum(z[m] * second for z, second in zip(zs, seconds, strict=True)))
        terms = zip(zs, fs, ss, ws, seconds, strict=True)
        scatter = sum(s[m] - 2 * f[m] * (t @ w) + z[m] * np.diag(t @ ww @ t.T) for z, f, s, w, ww in terms)
        assert_allclose(compute_unwhitened_loadings(fitted)[m], t, atol=1e-6)
        assert_allclose(fitted.variances[m], scatter / sum(z[m] for z in zs), atol=1e-6)

    # Section 4.2.2 and minimum divergence both transfer the empirical mean and covariance of w to the supervector.
    mean, covariance = np.zeros(2), np.diag(subspace.prior_variances)
    if criterion in ("em", "map-ebm"):
        mean = np.mean(ws, axis=0)
        covariance = np.mean(seconds, axis=0) - np.outer(mean, mean)
    assert_allclose(
        updated_model.means + compute_unwhitened_loadings(updated_model) @ updated_model.prior_mean,
        ubm.means + compute_unwhitened_loadings(fitted) @ mean,
    )
    assert_allclose(
        compute_outer_product(compute_unwhitened_loadings(updated_model) * np.sqrt(updated_model.prior_variances)),
        compute_outer_product(compute_unwhitened_loadings(fitted) @ np.linalg.cholesky(covariance)),
    )


@pytest.mark.parametrize("squares", [True, False])
@pytest.mark.parametrize("criterion", CRITERIA)
def test_lower_bound_never_decreases(ubm, rng, criterion, squares):
    statistics = accumulate_recordings(
        ubm, sample_recordings(rng, ubm, make_random_subspace(rng, ubm, 3), 60, frames=20)
    )
    assert_nondecreasing(
        train_model(make_random_subspace(rng, ubm, 3), ubm, statistics if squares else statistics[:], criterion, 15)[1]
    )


@pytest.mark.parametrize("full_alignment", [False, True])
def test_lower_bound_never_exceeds_exact_likelihood(ubm, rng, full_alignment):
    """With one latent factor, the exact marginal likelihood can be integrated on a grid."""
    recordings = sample_recordings(rng, ubm, make_random_subspace(rng, ubm, 1), 12, frames=15)
    if full_alignment:
        ubm = FullGmm.from_diagonal(ubm)
        ubm = ubm.update_parameters(ubm.accumulate_statistics(np.concatenate(recordings), second_order=True))
    statistics = accumulate_recordings(ubm, recordings)
    subspace = make_random_subspace(rng, ubm.diagonal, 1)
    grid = np.linspace(-6, 6, 121)

    def compute_log_likelihood(frames, w):
        means = subspace.means + compute_unwhitened_loadings(subspace)[:, :, 0] * w
        return logsumexp(compute_naive_log_densities(ubm.weights, means, subspace.variances, frames), axis=1).sum()

    for _ in range(2):
        ws = subspace.estimate_factors(statistics)[:, 0]
        mode_likelihood = sum(
            compute_log_likelihood(frames, w) - w**2 / 2 for frames, w in zip(recordings, ws, strict=True)
        )
        marginal = sum(
            logsumexp([compute_log_likelihood(f, w) for w in grid] + norm.logpdf(grid), b=0.1) for f in recordings
        )
        for criterion, expected in (("map-me", mode_likelihood / 180), ("em", marginal / 180)):
            assert (
                expected - 0.3
                < em.accumulate_moments(subspace, statistics, criterion).compute_lower_bound(ubm)
                <= expected
            )
        subspace, _ = train_model(subspace, ubm, statistics, "em", 5)


def test_em_objective_equals_marginal_likelihood_for_one_component(rng):
    ubm = make_random_gmm(rng, component_count=1)
    subspace = replace(
        make_random_subspace(rng, ubm, 2), prior_mean=rng.normal(size=2), prior_variances=np.array([2, 0.5])
    )
    frames = sample_frames(rng, ubm, 5)
    t = np.tile(compute_unwhitened_loadings(subspace)[0], (5, 1))
    covariance = np.diag(np.tile(ubm.variances[0], 5)) + (t * subspace.prior_variances) @ t.T
    expected = multivariate_normal(np.tile(ubm.means[0], 5) + t @ subspace.prior_mean, covariance).logpdf(
        frames.ravel()
    )
    assert_allclose(
        5 * em.accumulate_moments(subspace, accumulate_recordings(ubm, [frames])).compute_lower_bound(ubm), expected
    )


def test_pca_and_em_recover_known_subspace(rng):
    ubm = make_random_gmm(rng, component_count=6, feature_count=5, mean_deviation=12)
    expected = make_random_subspace(rng, ubm, 3)
    statistics = accumulate_recordings(ubm, sample_recordings(rng, ubm, expected, 1500, frames=80))
    inflated_ubm = replace(ubm, variances=1.3 * ubm.variances)

    initial_model = initialize_with_pca(inflated_ubm, statistics, 3, rng)
    actual, bounds = train_model(initial_model, ubm, statistics, "em", 6)

    assert (
        compute_relative_error(
            compute_outer_product(compute_unwhitened_loadings(initial_model)),
            compute_outer_product(compute_unwhitened_loadings(expected)),
        )
        < 0.15
    )
    assert (
        compute_relative_error(
            compute_outer_product(compute_unwhitened_loadings(actual)),
            compute_outer_product(compute_unwhitened_loadings(expected)),
        )
        < 0.1
    )
    assert_allclose(actual.variances, ubm.variances, rtol=0.05)
    assert bounds[-1] - bounds[2] < 1e-4


def test_point_estimates_shrink_factors_and_empirical_prior_is_floored(ubm, rng):
    statistics = accumulate_recordings(
        ubm, sample_recordings(rng, ubm, make_random_subspace(rng, ubm, 1), 40, frames=5)
    )
    initial_model = make_random_subspace(rng, ubm, 4)
    latent_rms_values = [
        em.accumulate_moments(
            train_model(initial_model, ubm, statistics, "map-me", n)[0], statistics, "map-me"
        ).compute_latent_rms()
        for n in (2, 20)
    ]
    assert latent_rms_values[1] < latent_rms_values[0] < 1
    assert train_model(initial_model, ubm, statistics, "map-ebm", 40)[0].prior_variances.min() == em.EBM_VARIANCE_FLOOR


@pytest.mark.parametrize("criterion", CRITERIA)
def test_float32_training_is_stable_on_rank_deficient_data(rng, criterion):
    float64_model = make_random_gmm(rng, component_count=6, feature_count=5)
    recordings = [sample_frames(rng, float64_model, 30).astype(np.float32) for _ in range(3)] * 2
    float64_model.means[0] = 500
    ubm = Gmm(
        *(part.astype(np.float32) for part in (float64_model.weights, float64_model.means, float64_model.variances))
    )
    statistics = stack_statistics(
        (ubm.accumulate_statistics(frames, second_order=True) for frames in recordings), np.float16
    )

    actual, bounds = train_model(initialize_with_pca(ubm, statistics, 20, rng), ubm, statistics, criterion, 5)

    vectors = actual.estimate_factors(statistics)
    assert vectors.dtype == np.float32
    assert np.isfinite(vectors).all()
    assert_nondecreasing(bounds, tolerance=1e-3)


@pytest.mark.parametrize("prior_variance", [1, em.ML_PRIOR_VARIANCE])
@pytest.mark.parametrize("frames", [40, 2000])
def test_float32_factors_match_equation_17_on_badly_scaled_model(rng, frames, prior_variance):
    ubm = Gmm(rng.dirichlet(np.full(200, 0.3)), 1.5 * rng.normal(size=(200, 12)), np.ones((200, 12)))
    loadings = rng.normal(size=(200, 12, 60)) * np.geomspace(0.3, 0.01, 60) * rng.uniform(0.1, 1, (200, 1, 1))
    float64_model = FactorAnalysisModel(
        ubm.means, ubm.variances, loadings, rng.normal(size=60), np.full(60, prior_variance, float)
    )
    recordings = sample_recordings(rng, ubm, float64_model, 6, frames)
    expected = np.array(
        [
            compute_naive_posterior(float64_model, *compute_naive_statistics(ubm, recording)[:2])[0]
            for recording in recordings
        ]
    )

    ubm, subspace = (
        type(part)(*(array.astype(np.float32) for array in astuple(part))) for part in (ubm, float64_model)
    )
    statistics = stack_statistics(ubm.accumulate_statistics(recording.astype(np.float32)) for recording in recordings)

    assert subspace.estimate_factors(statistics).dtype == np.float32
    assert compute_relative_error(subspace.estimate_factors(statistics), expected) < 5e-4
    assert compute_relative_error(subspace.estimate_factors(statistics[0]), expected[0]) < 5e-4


def test_float16_sums_match_numpy_conversion(rng):
    sums = (rng.normal(size=(3, 40, 5)) * 10.0 ** rng.uniform(-12, 3, (3, 40, 5))).astype(np.float32)
    statistics = stack_statistics(
        (BaumWelchStatistics(np.zeros(40, np.float32), recording_sums) for recording_sums in sums), np.float16
    )
    ones = np.ones((40, 5), np.float32)
    assert_allclose(statistics.sums, sums, rtol=5e-4, atol=6e-8)
    assert (statistics.whiten_sums(ones, ones) == statistics.sums).all()
    assert_allclose(statistics.sum_recordings().sums, statistics.sums.sum(axis=0, dtype=np.float64))
