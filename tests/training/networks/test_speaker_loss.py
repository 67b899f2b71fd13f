import numpy as np
import pytest
from scipy import special

from timbre.core.lda import normalize_length
from timbre.training.networks.backpropagation import create_random_network, get_parameters, replace_parameters
from timbre.training.networks.speaker_loss import LOGIT_SCALE, compute_loss_gradients

MARGIN = 0.2


@pytest.fixture
def loss_arguments():
    rng = np.random.default_rng(0)
    network = create_random_network(5, 6, (1, 2), rng, output_size=7)
    network = replace_parameters(network, [rng.normal(parameter, 0.1) for parameter in get_parameters(network)])
    class_weights = normalize_length(rng.normal(size=(9, 4)))
    return network, rng.normal(size=(7, 4)), class_weights, rng.normal(size=(6, 12, 5)), rng.integers(9, size=6)


def compute_naive_loss(network, projection, class_weights, inputs, labels):
    pooled = np.array([np.maximum(network.compute_logits(segment), 0).mean(axis=0) for segment in inputs])
    loss = 0
    for vector, label in zip((pooled - pooled.mean(axis=0)) @ projection, labels, strict=True):
        cosines = class_weights @ vector / np.linalg.norm(vector)
        cosines[label] -= MARGIN
        loss -= special.log_softmax(LOGIT_SCALE * cosines)[label]
    return loss


def test_loss_matches_naive_additive_margin_softmax(loss_arguments):
    assert compute_loss_gradients(*loss_arguments, MARGIN).loss == pytest.approx(compute_naive_loss(*loss_arguments))


def test_loss_gradients_match_finite_differences(loss_arguments):
    network, projection, class_weights, *batch = loss_arguments
    gradients = compute_loss_gradients(*loss_arguments, MARGIN)
    rng = np.random.default_rng(1)

    def compute_perturbed_loss(index, perturbation):
        parameters = [*get_parameters(network), projection, class_weights]
        parameters[index] = parameters[index] + perturbation
        return compute_naive_loss(replace_parameters(network, parameters), *parameters[-2:], *batch) / LOGIT_SCALE

    for index, gradient in enumerate([*gradients.network, gradients.projection, gradients.class_weights]):
        step = 1e-6 * rng.normal(size=gradient.shape)
        expected = (compute_perturbed_loss(index, step) - compute_perturbed_loss(index, -step)) / 2
        assert np.vdot(gradient, step) == pytest.approx(expected, rel=1e-5)
