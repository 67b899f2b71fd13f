import numpy as np
import pytest
from scipy import special

from timbre.training.networks.backpropagation import (
    compute_cross_entropy,
    create_random_network,
    get_parameters,
    replace_parameters,
)


def test_cross_entropy_gradients_match_finite_differences():
    rng = np.random.default_rng(2)
    network = create_random_network(5, 4, (1, 2, 3), rng)
    parameters = [rng.normal(0, 0.4, parameter.shape) for parameter in get_parameters(network)]
    network = replace_parameters(network, parameters)
    inputs, targets, sample_weights = rng.normal(size=(30, 5)), rng.random(18), rng.random(18)

    def compute_naive_loss():
        probabilities = special.expit(network.compute_logits(inputs))
        return -sample_weights @ (targets * np.log(probabilities) + (1 - targets) * np.log(1 - probabilities))

    losses, gradients = compute_cross_entropy(network, inputs, targets, sample_weights)

    assert losses.sum() == pytest.approx(compute_naive_loss())
    for parameter, gradient in zip(parameters, gradients, strict=True):
        for index, value in np.ndenumerate(parameter.copy()):
            parameter[index] = value + 1e-6
            upper_loss = compute_naive_loss()
            parameter[index] = value - 1e-6
            assert gradient[index] == pytest.approx((upper_loss - compute_naive_loss()) / 2e-6, abs=1e-5)
            parameter[index] = value
