import numpy as np
from scipy import optimize, stats

from timbre.core import regression


def test_logistic_regression_recovers_gaussian_likelihood_ratio():
    rng = np.random.default_rng(0)
    is_target = np.arange(60_000) < 6_000
    scores = rng.normal(3 * is_target, 1.5)

    weights = regression.fit_logistic_regression(
        np.column_stack([np.ones_like(scores), scores]), is_target, np.zeros(2)
    )

    np.testing.assert_allclose(weights, [-(3**2) / 2 / 1.5**2, 3 / 1.5**2], atol=0.06)


def test_logistic_regression_minimizes_penalized_cllr():
    rng = np.random.default_rng(1)
    inputs, ridge = rng.normal(size=(300, 3)), np.array([0, 0.1, 0.01])
    is_target = inputs @ [1, -2, 0.5] + rng.normal(size=300) > 1

    def compute_penalized_cllr(weights):
        log_likelihood_ratios = inputs @ weights
        cost = (
            np.logaddexp(0, -log_likelihood_ratios[is_target]).mean()
            + np.logaddexp(0, log_likelihood_ratios[~is_target]).mean()
        )
        return (cost + ridge @ weights**2) / 2

    expected = optimize.minimize(compute_penalized_cllr, np.zeros(3), tol=1e-10).x
    np.testing.assert_allclose(regression.fit_logistic_regression(inputs, is_target, ridge), expected, atol=1e-4)


def test_logistic_regression_returns_finite_weights_for_separable_scores():
    scores = np.array([-2.0, -1, 1, 2])
    weights = regression.fit_logistic_regression(np.column_stack([np.ones(4), scores]), scores > 0, np.array([0, 1e-4]))
    assert 1 < weights[1] < 20
    loss_slope = np.mean(np.abs(scores) / (1 + np.exp(weights[1] * np.abs(scores))))
    np.testing.assert_allclose(loss_slope, 1e-4 * weights[1], rtol=1e-3)


def test_quantile_regression_recovers_heteroscedastic_quantile():
    rng = np.random.default_rng(2)
    condition = rng.uniform(-0.5, 0.5, 100_000)
    values = rng.normal(2 * condition, 1 + condition)

    weights = regression.fit_quantile_regression(
        np.column_stack([np.ones_like(values), condition]), values, 0.01, np.zeros(2)
    )

    z = stats.norm.isf(0.01)
    np.testing.assert_allclose(weights, [z, 2 + z], atol=0.12)
