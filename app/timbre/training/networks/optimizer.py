"""Muon (Jordan et al., 2024) for matrices, and Adam (Kingma and Ba, 2015) for vectors."""

from collections.abc import Sequence

import numpy as np

from timbre.core.arrays import Floats

_MUON_MOMENTUM = 0.9
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_ITERATIONS = 5
_ADAM_BETA1, _ADAM_BETA2, _ADAM_EPSILON = 0.9, 0.99, 1e-8


class MuonOptimizer:
    """Holds the current parameters and their gradient moments. `weight_decay` applies to matrices only."""

    def __init__(
        self,
        parameters: Sequence[Floats],
        matrix_learning_rate: float,
        vector_learning_rate: float,
        weight_decay: float,
    ) -> None:
        self._parameters = list(parameters)
        self._matrix_learning_rate, self._vector_learning_rate = matrix_learning_rate, vector_learning_rate
        self._weight_decay = weight_decay
        self._first_moments = [np.zeros_like(parameter) for parameter in parameters]
        self._second_moments = [np.zeros_like(parameter) for parameter in parameters]
        self._step_count = 0

    def update_parameters(self, gradients: Sequence[Floats], learning_rate_scale: float) -> list[Floats]:
        """Take one step and return the new parameters. The previous arrays are not modified."""
        self._step_count += 1
        self._parameters = [
            (self._update_matrix if gradient.ndim == 2 else self._update_vector)(index, gradient, learning_rate_scale)
            for index, gradient in enumerate(gradients)
        ]
        return self._parameters

    def _update_matrix(self, index: int, gradient: Floats, learning_rate_scale: float) -> Floats:
        momentum = self._first_moments[index] = _MUON_MOMENTUM * self._first_moments[index] + gradient
        direction = orthogonalize_matrix(_MUON_MOMENTUM * momentum + gradient)
        learning_rate = self._matrix_learning_rate * learning_rate_scale
        step_size = learning_rate * max(1, gradient.shape[1] / len(gradient)) ** 0.5
        return (1 - learning_rate * self._weight_decay) * self._parameters[index] - step_size * direction

    def _update_vector(self, index: int, gradient: Floats, learning_rate_scale: float) -> Floats:
        self._first_moments[index] = _ADAM_BETA1 * self._first_moments[index] + (1 - _ADAM_BETA1) * gradient
        self._second_moments[index] = _ADAM_BETA2 * self._second_moments[index] + (1 - _ADAM_BETA2) * gradient**2
        first_moment = self._first_moments[index] / (1 - _ADAM_BETA1**self._step_count)
        second_moment = self._second_moments[index] / (1 - _ADAM_BETA2**self._step_count)
        direction = first_moment / (np.sqrt(second_moment) + _ADAM_EPSILON)
        return self._parameters[index] - self._vector_learning_rate * learning_rate_scale * direction


def orthogonalize_matrix(matrix: Floats) -> Floats:
    """Return a matrix with the singular vectors of `matrix` and all singular values near 1."""
    is_tall = len(matrix) > matrix.shape[1]
    result = matrix.T if is_tall else matrix
    result = result / (np.linalg.norm(result) + 1e-9)
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = result @ result.T.copy()
        result = linear * result + (cubic * gram + quintic * gram @ gram) @ result
    return result.T if is_tall else result
