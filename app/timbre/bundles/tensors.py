"""The precision of stored tensors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from timbre.bundles.codec import Tensors

_MIN_FLOAT16_SIZE = 100_000  # smaller tensors cost little, and hold the sensitive values: variances and back ends


def compress_tensors(tensors: Tensors) -> Tensors:
    """Convert floats to float16 if the tensor is large and within its range, and otherwise to float32."""

    def compress_tensor(tensor: NDArray[Any]) -> NDArray[Any]:
        if tensor.dtype.kind != "f":
            return tensor
        use_float16 = tensor.size >= _MIN_FLOAT16_SIZE and max(tensor.max(), -tensor.min()) < np.finfo(np.float16).max
        return tensor.astype(np.float16 if use_float16 else np.float32, copy=False)

    return {name: compress_tensor(tensor) for name, tensor in tensors.items()}


def decompress_tensors(stored_tensors: Tensors) -> Tensors:
    """Return read-only tensors with floats as float32. Raise ValueError if a value is not finite."""
    tensors = {}
    for name, stored_tensor in stored_tensors.items():
        tensor = stored_tensor.astype(np.float32, copy=False) if stored_tensor.dtype.kind == "f" else stored_tensor
        if not np.isfinite(tensor).all():
            raise ValueError(f"tensor {name!r} is not finite")
        tensor.flags.writeable = False
        tensors[name] = tensor
    return tensors
