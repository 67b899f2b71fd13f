"""Additive-margin softmax (Wang et al., 2018) on a network's mean-pooled outputs.

B segments of T frames, O network outputs, D features, S speakers.
"""

from dataclasses import dataclass

import numpy as np

from timbre.core.arrays import Floats, Integers
from timbre.core.lda import normalize_length
from timbre.core.tdnn import Tdnn
from timbre.training.networks.backpropagation import run_forward_pass

LOGIT_SCALE = 24.0


@dataclass(frozen=True, eq=False)
class LossGradients:
    """Gradients of `loss` / LOGIT_SCALE, summed over segments."""

    network: list[Floats]  # in the order of `get_parameters`
    projection: Floats  # (O, D)
    class_weights: Floats  # (S, D)
    loss: float

    def __add__(self, other: LossGradients) -> LossGradients:
        return LossGradients(
            [left + right for left, right in zip(self.network, other.network, strict=True)],
            self.projection + other.projection,
            self.class_weights + other.class_weights,
            self.loss + other.loss,
        )


def compute_loss_gradients(
    network: Tdnn, projection: Floats, class_weights: Floats, inputs: Floats, labels: Integers, margin: float
) -> LossGradients:
    """`inputs` is (B, T, input size); `class_weights` holds one unit vector per label."""
    segment_count, frame_count, _ = inputs.shape
    valid_frame_count = frame_count - 2 * network.context_frames
    # The segments are concatenated for one forward pass; outputs whose context spans two segments are zeroed.
    concatenated = np.pad(inputs.reshape(segment_count * frame_count, -1), ((0, 2 * network.context_frames), (0, 0)))
    logits, run_backward_pass = run_forward_pass(network, concatenated)
    outputs = np.maximum(logits, 0, out=logits).reshape(segment_count, frame_count, -1)
    outputs[:, valid_frame_count:] = 0
    pooled = np.full(frame_count, 1 / valid_frame_count, inputs.dtype) @ outputs
    pooled -= pooled.mean(axis=0)
    vectors = pooled @ projection
    unit_vectors = normalize_length(vectors)

    target_indices = np.arange(segment_count), labels
    cosines = unit_vectors @ class_weights.T
    cosines[target_indices] -= margin
    posteriors = np.exp(np.multiply(cosines, LOGIT_SCALE, out=cosines), out=cosines)
    posteriors /= posteriors.sum(axis=1, keepdims=True)
    loss = -float(np.log(posteriors[target_indices]).sum())
    cosine_gradient = posteriors
    cosine_gradient[target_indices] -= 1

    vector_gradient = cosine_gradient @ class_weights
    vector_gradient -= unit_vectors * np.vecdot(vector_gradient, unit_vectors)[:, None]
    vector_gradient /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12
    pooled_gradient = vector_gradient @ projection.T
    pooled_gradient -= pooled_gradient.mean(axis=0)
    output_gradient = np.multiply(outputs > 0, pooled_gradient[:, None] / valid_frame_count, out=outputs)
    return LossGradients(
        run_backward_pass(output_gradient), pooled.T @ vector_gradient, cosine_gradient.T @ unit_vectors, loss
    )
