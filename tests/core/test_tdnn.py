import numpy as np

from timbre.core.tdnn import TAP_COUNT, Tdnn, TdnnLayer


def test_compute_logits_matches_naive_recursion():
    rng = np.random.default_rng(0)
    layers = tuple(
        TdnnLayer(rng.normal(0, 0.4, (TAP_COUNT * input_size, 4)), rng.normal(0, 0.4, 4), dilation)
        for input_size, dilation in [(5, 1), (4, 2), (4, 3)]
    )
    network = Tdnn(layers, rng.normal(size=4), rng.normal(size=1))
    inputs = rng.normal(size=(20, 5))

    def compute_hidden(depth, frame):
        if depth < 0:
            return inputs[frame]
        layer = layers[depth]
        spliced = np.concatenate([compute_hidden(depth - 1, frame + tap * layer.dilation) for tap in (-1, 0, 1)])
        return np.maximum(0, spliced @ layer.weights + layer.bias) + (compute_hidden(depth - 1, frame) if depth else 0)

    expected = [compute_hidden(2, frame) @ network.weights + network.bias[0] for frame in range(6, 14)]
    assert network.context_frames == 6
    np.testing.assert_allclose(network.compute_logits(inputs), expected)
