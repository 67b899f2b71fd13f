"""Fast kernels for float16 matrices, which NumPy stores compactly but processes slowly."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from timbre.core.arrays import Floats
from timbre.core.jit import compile_kernel

_EXPONENT_BIAS_SCALE = np.float32(2.0**112)  # 2 ** (float32 exponent bias - float16 exponent bias)
_ROW_BLOCK_SIZE = 256  # rows transposed at a time


def convert_to_float16(matrix: Floats, row_count: int | None = None) -> Floats:
    """Convert to column-major float16, zero-padded to `row_count` rows, so that column ranges are contiguous."""
    converted = np.zeros((row_count or len(matrix), matrix.shape[1]), np.float16, order="F")
    with np.errstate(over="ignore"):
        for start in range(0, len(matrix), _ROW_BLOCK_SIZE):
            block = matrix[start : start + _ROW_BLOCK_SIZE]
            converted[start : start + len(block)] = block.astype(np.float16)
    return converted


def multiply_matrices(left: Floats, right: Floats) -> Floats:
    """Return `left @ right`. `left` may be a slice of a matrix from `convert_to_float16`."""
    if left.dtype != np.float16:
        return left @ right
    if left.shape[1] != len(right) or left.strides[0] != left.itemsize:
        raise ValueError(f"left must be column-major with {len(right)} columns; its shape is {left.shape}")
    # Pass a flat view, since Numba vectorizes only over arrays that it knows to be contiguous.
    stride = left.strides[1] // left.itemsize
    flat_view = np.lib.stride_tricks.as_strided(left, (stride * (len(right) - 1) + len(left),), left.strides[:1])
    weights = np.ascontiguousarray(right.T * _EXPONENT_BIAS_SCALE, np.float32)
    return np.column_stack(
        [_combine_columns(flat_view.view(np.int16), len(left), stride, column_weights) for column_weights in weights]
    )


def convert_to_float32(array: Floats) -> Floats:
    """Convert a float16 `array` to float32, faster than `astype`. Return other dtypes unchanged."""
    return _decode_float16(array.ravel().view(np.int16)).reshape(array.shape) if array.dtype == np.float16 else array


@compile_kernel
def _decode_unscaled(bits: Any) -> Any:
    """Return the value of the finite float16 with these `bits`, divided by `_EXPONENT_BIAS_SCALE`."""
    return np.int32((np.int32(bits) << 13) & ~0x70000000).view(np.float32)


@compile_kernel
def _decode_float16(bits: NDArray[np.int16]) -> Floats:
    values = np.empty(len(bits), np.float32)
    for i in range(len(bits)):
        values[i] = _decode_unscaled(bits[i]) * _EXPONENT_BIAS_SCALE
    return values


@compile_kernel
def _combine_columns(bits: NDArray[np.int16], row_count: int, stride: int, weights: Floats) -> Floats:
    """Sum the weighted columns four at a time: concurrent memory streams have more bandwidth than one."""
    total, last_index = np.zeros(row_count, np.float32), len(weights) - 1
    padded_weights = np.append(weights, np.zeros(3, np.float32))
    for k in range(0, len(weights), 4):
        a, b = bits[k * stride :], bits[min(k + 1, last_index) * stride :]
        c, d = bits[min(k + 2, last_index) * stride :], bits[min(k + 3, last_index) * stride :]
        wa, wb, wc, wd = padded_weights[k : k + 4]
        for i in range(row_count):
            total[i] += (
                wa * _decode_unscaled(a[i])
                + wb * _decode_unscaled(b[i])
                + wc * _decode_unscaled(c[i])
                + wd * _decode_unscaled(d[i])
            )
    return total
