"""Initialization and back-propagation of `core.tdnn.Tdnn`. Gradients are lists in the order of `get_parameters`."""

from collections.abc import Callable, Sequence

import numpy as np

from timbre.core.arrays import Floats
from timbre.core.tdnn import TAP_COUNT, Tdnn, TdnnLayer


def create_random_network(
    input_size: int, hidden_size: int, dilations: Sequence[int], rng: np.random.Generator, output_size: int = 1
) -> Tdnn:
    def sample_weights(*shape: int) -> Floats:
        return rng.normal(0, shape[0] ** -0.5, shape).astype(np.float32)

    layers = tuple(
        TdnnLayer(
            sample_weights(TAP_COUNT * (hidden_size if depth else input_size), hidden_size),
            np.zeros(hidden_size, np.float32),
            dilation,
        )
        for depth, dilation in enumerate(dilations)
    )
    output_weights = sample_weights(hidden_size, output_size) if output_size > 1 else sample_weights(hidden_size)
    return Tdnn(layers, output_weights, np.zeros(output_size, np.float32))


def get_parameters(network: Tdnn) -> list[Floats]:
    """Return the weights and the bias of each hidden layer, then those of the output layer."""
    hidden_parameters = [parameter for layer in network.layers for parameter in (layer.weights, layer.bias)]
    return [*hidden_parameters, network.weights, network.bias]


def replace_parameters(network: Tdnn, parameters: Sequence[Floats]) -> Tdnn:
    iterator = iter(parameters)
    layers = tuple(TdnnLayer(next(iterator), next(iterator), layer.dilation) for layer in network.layers)
    return Tdnn(layers, next(iterator), next(iterator))


def run_forward_pass(network: Tdnn, inputs: Floats) -> tuple[Floats, Callable[[Floats], list[Floats]]]:
    """Return the logits, and the function from their gradient to the gradients of the parameters."""
    hidden, layer_records = inputs, []
    for depth, layer in enumerate(network.layers):
        spliced = layer.splice_frames(hidden)
        activations = layer.compute_activations(spliced)
        layer_records.append((layer, spliced, activations))
        hidden = hidden[layer.dilation : -layer.dilation] + activations if depth else activations

    def run_backward_pass(logit_gradient: Floats) -> list[Floats]:
        logit_gradient = logit_gradient.reshape(len(hidden), -1)
        gradients = [(hidden.T @ logit_gradient).reshape(network.weights.shape), logit_gradient.sum(axis=0)]
        output_gradient = logit_gradient @ network.weights.reshape(hidden.shape[1], -1).T
        for layer, spliced, activations in reversed(layer_records):
            preactivation_gradient = output_gradient * (activations > 0)
            gradients[:0] = [spliced.T @ preactivation_gradient, preactivation_gradient.sum(axis=0)]
            if layer is not network.layers[0]:
                left, center, right = np.split(preactivation_gradient @ layer.weights.T, TAP_COUNT, axis=1)
                output_gradient = np.pad(output_gradient + center, ((layer.dilation, layer.dilation), (0, 0)))
                output_gradient[: -2 * layer.dilation] += left
                output_gradient[2 * layer.dilation :] += right
        return gradients

    logits = hidden @ network.weights
    logits += network.bias
    return logits, run_backward_pass


def compute_cross_entropy(
    network: Tdnn, inputs: Floats, targets: Floats, sample_weights: Floats
) -> tuple[Floats, list[Floats]]:
    """Return the weighted binary cross-entropy of each output, and the gradients of their sum."""
    logits, run_backward_pass = run_forward_pass(network, inputs)
    losses = sample_weights * (np.logaddexp(0, logits) - targets * logits)
    return losses, run_backward_pass(sample_weights * ((1 + np.tanh(logits / 2)) / 2 - targets))
