"""The forward pass of a time-delay neural network (Waibel et al., 1989) with residual connections.

T is the number of frames, D of inputs, H of hidden units.
"""

from dataclasses import dataclass

import numpy as np

from timbre.core.arrays import Floats

TAP_COUNT = 3  # frames that each layer splices


@dataclass(frozen=True, eq=False)
class TdnnLayer:
    weights: Floats  # (3 D, H)
    bias: Floats  # (H,)
    dilation: int  # distance between the spliced frames

    def splice_frames(self, inputs: Floats) -> Floats:
        """Return (T - 2 dilation, 3 D): each frame concatenated with its left and right context frames."""
        dilation = self.dilation
        return np.concatenate([inputs[: -2 * dilation], inputs[dilation:-dilation], inputs[2 * dilation :]], axis=1)

    def compute_activations(self, spliced_frames: Floats) -> Floats:
        """Apply the affine transform and ReLU to `spliced_frames`."""
        activations = spliced_frames @ self.weights
        activations += self.bias
        return np.maximum(activations, 0, out=activations)


@dataclass(frozen=True, eq=False)
class Tdnn:
    """Every layer except the first has a residual connection."""

    layers: tuple[TdnnLayer, ...]
    weights: Floats  # (H,) for one output, or (H, outputs)
    bias: Floats  # (outputs,)

    @property
    def context_frames(self) -> int:
        """The number of input frames that an output needs on each side."""
        return sum(layer.dilation for layer in self.layers)

    def compute_logits(self, inputs: Floats) -> Floats:
        """Return (T - 2 context_frames,) or (T - 2 context_frames, outputs) logits for (T, D) `inputs`."""
        input_layer, *residual_layers = self.layers
        hidden = input_layer.compute_activations(input_layer.splice_frames(inputs))
        for layer in residual_layers:
            hidden = hidden[layer.dilation : -layer.dilation] + layer.compute_activations(layer.splice_frames(hidden))
        return hidden @ self.weights + self.bias
