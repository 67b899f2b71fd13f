import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from tests.support.supervectors import assert_nondecreasing, make_random_gmm, sample_frames
from timbre.core.gmm import FullGmm, Gmm
from timbre.core.statistics import stack_statistics


def compute_covariances(mixture):
    if isinstance(mixture, FullGmm):
        return mixture.cholesky_factors @ mixture.cholesky_factors.mT
    return np.array([np.diag(variances) for variances in mixture.variances])


def compute_naive_log_densities(mixture, frames):
    parts = zip(mixture.weights, mixture.means, compute_covariances(mixture), strict=True)
    return np.array([np.log(w) + multivariate_normal(mean, cov).logpdf(frames) for w, mean, cov in parts]).T


def train_mixture(mixture, frames, iteration_count):
    likelihoods = []
    for _ in range(iteration_count):
        statistics = mixture.accumulate_statistics(frames, second_order=True)
        likelihoods.append(statistics.log_likelihood / len(frames))
        mixture = mixture.update_parameters(statistics)
    return mixture, likelihoods


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture(params=["diagonal", "full"])
def mixture(request, rng):
    gmm = make_random_gmm(rng)
    if request.param == "diagonal":
        return gmm
    return FullGmm(
        gmm.weights, gmm.means, FullGmm.from_diagonal(gmm).cholesky_factors + np.tril(rng.normal(size=(4, 3, 3)), -1)
    )


@pytest.mark.parametrize("count", [1, 200, 40_000])
def test_statistics_match_equations_10_and_11(mixture, rng, count):
    frames = sample_frames(rng, mixture.diagonal, count)
    densities = compute_naive_log_densities(mixture, frames).reshape(count, -1)
    posteriors = softmax(densities, axis=1)

    statistics = mixture.accumulate_statistics(frames, second_order=True)

    assert_allclose(statistics.log_likelihood, logsumexp(densities, axis=1).sum())
    for c, mean in enumerate(mixture.means):
        assert_allclose(statistics.counts[c], posteriors[:, c].sum(), atol=1e-12)
        assert_allclose(statistics.sums[c], posteriors[:, c] @ frames, atol=1e-12)
        assert_allclose(
            statistics.compute_squared_errors(mixture.means)[c], posteriors[:, c] @ (frames - mean) ** 2, atol=1e-12
        )


def test_statistics_are_additive_over_chunks(mixture, rng):
    frames = sample_frames(rng, mixture.diagonal, 300)
    expected_statistics = mixture.accumulate_statistics(frames, second_order=True)
    parts = [
        mixture.accumulate_statistics(part, second_order=True) for part in (frames[:100], frames[100:100], frames[100:])
    ]
    for merged in (parts[0] + parts[1] + parts[2], stack_statistics(parts).sum_recordings()):
        for name, expected in vars(expected_statistics).items():
            assert_allclose(getattr(merged, name), expected)
    with pytest.raises(ValueError, match="sums has shape"):
        expected_statistics + stack_statistics(parts)


def test_update_parameters_returns_weighted_mean_and_covariance(mixture, rng):
    frames = sample_frames(rng, mixture.diagonal, 500)
    posteriors = softmax(compute_naive_log_densities(mixture, frames), axis=1)

    updated = mixture.update_parameters(mixture.accumulate_statistics(frames, second_order=True))

    assert_allclose(updated.weights, posteriors.mean(axis=0))
    for c, weights in enumerate(posteriors.T):
        covariance = np.cov(frames.T, aweights=weights, bias=True)
        expected = covariance if isinstance(mixture, FullGmm) else np.diag(np.diag(covariance))
        assert_allclose(updated.means[c], np.average(frames, axis=0, weights=weights))
        assert_allclose(compute_covariances(updated)[c], expected)


def test_em_never_decreases_likelihood(mixture, rng):
    assert_nondecreasing(train_mixture(mixture, sample_frames(rng, make_random_gmm(rng), 2000), 10)[1])


def test_em_recovers_known_mixture(rng):
    true_gmm = Gmm(np.array([0.2, 0.3, 0.5]), np.array([[-6.0, 0], [0, 5], [6, -1]]), rng.uniform(0.5, 2, (3, 2)))
    frames = sample_frames(rng, true_gmm, 20_000)

    actual, _ = train_mixture(Gmm.from_frames(frames, 2, rng), frames, 10)
    actual, _ = train_mixture(actual.split_components(3), frames, 40)

    order = np.argsort(actual.means[:, 0])
    assert_allclose(actual.weights[order], true_gmm.weights, atol=0.01)
    assert_allclose(actual.means[order], true_gmm.means, atol=0.06)
    assert_allclose(actual.variances[order], true_gmm.variances, rtol=0.07)


def test_unused_component_is_reinitialized(mixture, rng):
    frames = sample_frames(rng, mixture.diagonal, 500)
    mixture.means[0] = 1000
    updated, _ = train_mixture(mixture, frames, 1)
    assert updated.accumulate_statistics(frames).counts.min() > 10
    assert_allclose(updated.weights.sum(), 1)


@pytest.mark.parametrize("frames", [np.ones((50, 3)), np.eye(3)[:2], np.arange(90.0).repeat(3).reshape(-1, 3)])
def test_degenerate_frames_yield_finite_likelihoods(frames, rng):
    frames = frames.astype(np.float32)
    diagonal, _ = train_mixture(Gmm.from_frames(frames, 8, rng), frames, 3)
    full, likelihoods = train_mixture(FullGmm.from_diagonal(diagonal), frames, 3)
    assert np.isfinite(likelihoods).all()
    assert len(full.weights) == 8
    assert full.means.dtype == full.cholesky_factors.dtype == np.float32


def test_float32_statistics_match_float64_without_subnormals(rng):
    float64_gmm = make_random_gmm(rng, component_count=32, feature_count=20, mean_deviation=3)
    frames = sample_frames(rng, float64_gmm, 20)
    float32_gmm = Gmm(
        *(part.astype(np.float32) for part in (float64_gmm.weights, float64_gmm.means, float64_gmm.variances))
    )

    statistics = float32_gmm.accumulate_statistics(frames.astype(np.float32))

    assert statistics.counts.dtype == statistics.sums.dtype == np.float32
    assert statistics.counts[statistics.counts > 0].min() > 1e10 * np.finfo(np.float32).tiny
    assert_allclose(statistics.sums, float64_gmm.accumulate_statistics(frames).sums, atol=1e-4)


def test_adapt_means_interpolates_by_counts(rng):
    ubm = make_random_gmm(rng)
    statistics = ubm.accumulate_statistics(sample_frames(rng, ubm, 50, offset=0.5))
    for c, mean in enumerate(ubm.adapt_means(statistics, relevance_factor=16).means):
        data_weight = statistics.counts[c] / (statistics.counts[c] + 16)
        assert_allclose(
            mean, data_weight * statistics.sums[c] / statistics.counts[c] + (1 - data_weight) * ubm.means[c]
        )
