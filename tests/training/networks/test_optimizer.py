import numpy as np
import pytest

from timbre.training.networks.backpropagation import (
    compute_cross_entropy,
    create_random_network,
    get_parameters,
    replace_parameters,
)
from timbre.training.networks.optimizer import MuonOptimizer, orthogonalize_matrix


def test_vector_update_matches_adam_formula():
    first_gradient, second_gradient = np.array([[1.0, -2.0], [3.0, 0.5]])
    first_moment = (0.9 * 0.1 * first_gradient + 0.1 * second_gradient) / (1 - 0.9**2)
    second_moment = (0.99 * 0.01 * first_gradient**2 + 0.01 * second_gradient**2) / (1 - 0.99**2)
    optimizer = MuonOptimizer([np.zeros(2)], matrix_learning_rate=0, vector_learning_rate=1, weight_decay=0)

    optimizer.update_parameters([first_gradient], learning_rate_scale=0)
    (actual,) = optimizer.update_parameters([second_gradient], learning_rate_scale=1)

    np.testing.assert_allclose(actual, -first_moment / np.sqrt(second_moment), rtol=1e-6)


@pytest.mark.parametrize("shape", [(8, 30), (30, 8)])
def test_orthogonalize_matrix_keeps_singular_vectors_and_equalizes_singular_values(shape):
    matrix = np.random.default_rng(2).normal(size=shape) * np.linspace(1, 10, shape[1])
    left_vectors, _, right_vectors = np.linalg.svd(matrix, full_matrices=False)

    actual = left_vectors.T @ orthogonalize_matrix(matrix) @ right_vectors.T

    np.testing.assert_allclose(actual, np.diag(np.diag(actual)), atol=1e-9)
    np.testing.assert_allclose(np.diag(actual), 1, atol=0.35)


def test_optimizer_fits_context_dependent_targets():
    rng = np.random.default_rng(3)
    inputs = rng.normal(size=(600, 3)).astype(np.float32)
    targets = (inputs[:-6, 0] * inputs[6:, 1] > 0).astype(np.float32)
    network = create_random_network(3, 8, (1, 2), rng)
    optimizer = MuonOptimizer(get_parameters(network), 0.03, 0.03, weight_decay=0)
    for _ in range(300):
        _, gradients = compute_cross_entropy(network, inputs, targets, np.ones_like(targets))
        network = replace_parameters(network, optimizer.update_parameters(gradients, 1))
    assert np.mean((network.compute_logits(inputs) > 0) == targets) > 0.95
