"""Ridge-regularized regressions for score calibration. N is the number of observations, K of inputs."""

import numpy as np
from scipy import special

from timbre.core.arrays import Floats, Mask

_MAX_ITERATIONS = 40
_TOLERANCE = 1e-4


def fit_logistic_regression(inputs: Floats, is_target: Mask, ridge: Floats) -> Floats:
    """Return (K,) weights that minimize Cllr, by Newton's method. `inputs @ weights` is a log-likelihood ratio."""
    sample_weights = np.where(is_target, 0.5 / is_target.sum(), 0.5 / (~is_target).sum())
    weights = np.zeros(inputs.shape[1])
    for _ in range(_MAX_ITERATIONS):
        posterior = special.expit(inputs @ weights)
        gradient = (sample_weights * (posterior - is_target)) @ inputs + ridge * weights
        step = _solve_newton_step(inputs, sample_weights * posterior * (1 - posterior), ridge, gradient)
        weights -= step
        if np.abs(step).max() < _TOLERANCE:
            break
    return weights


def fit_quantile_regression(inputs: Floats, values: Floats, tail_fraction: float, ridge: Floats) -> Floats:
    """Return (K,) weights such that `tail_fraction` of `values` exceeds `inputs @ weights`. Input 0 is the constant.

    Uses Newton's method on the pinball loss smoothed by a logistic kernel (He, Pan, Tan and Zhou, 2021).
    """
    weights = _solve_newton_step(inputs, np.full(len(values), 1 / len(values)), ridge, values @ inputs / len(values))
    residuals = values - inputs @ weights
    weights[0] += np.quantile(residuals, 1 - tail_fraction)
    residual_deviation = float(residuals.std()) + _TOLERANCE
    kernel_width, penalty = 0.05 * residual_deviation, ridge * tail_fraction / residual_deviation
    for _ in range(_MAX_ITERATIONS):
        soft_exceedances = special.expit((values - inputs @ weights) / kernel_width)
        gradient = (tail_fraction - soft_exceedances) @ inputs / len(values) + penalty * weights
        # The added curvature damps steps where few values are near the quantile.
        curvature = (
            soft_exceedances * (1 - soft_exceedances) / kernel_width + tail_fraction / residual_deviation
        ) / len(values)
        step = _solve_newton_step(inputs, curvature, penalty, gradient)
        weights -= step
        if np.abs(step).max() < 0.01 * kernel_width:
            break
    return weights


def _solve_newton_step(inputs: Floats, curvature: Floats, ridge: Floats, gradient: Floats) -> Floats:
    return np.linalg.solve(inputs.T @ (inputs * curvature[:, None]) + np.diag(ridge + 1e-12), gradient)
