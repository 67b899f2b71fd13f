"""Int16 quantization of a large matrix. A matrix-vector product is memory-bound, so this halves its time."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from timbre.core.arrays import Floats
from timbre.core.jit import compile_kernel

_INT16_MAX = np.iinfo(np.int16).max
MAX_MATVEC_BATCH_SIZE = 4  # a larger batch is faster as one matrix-matrix product
_COLUMN_BLOCK_SIZE = 1024  # columns dequantized at a time


@dataclass(frozen=True, eq=False)
class QuantizedMatrix:
    values: NDArray[np.int16]  # (K, L)
    row_scales: Floats  # (K,)
    column_scales: Floats  # (L,)

    @classmethod
    def from_row_blocks(cls, blocks: Iterable[Floats], row_count: int, column_scales: Floats) -> QuantizedMatrix:
        """Quantize consecutive `blocks` of rows. `column_scales` equalizes the relative precision of the columns."""
        values, row_scales = (
            np.empty((row_count, len(column_scales)), np.int16),
            np.empty(row_count, column_scales.dtype),
        )
        start = 0
        for block in blocks:
            row_slice = slice(start, start := start + len(block))
            scaled_block = block / column_scales
            row_scales[row_slice] = np.maximum(np.abs(scaled_block).max(axis=1), 1e-20) / _INT16_MAX
            scaled_block /= row_scales[row_slice, None]
            values[row_slice] = np.rint(scaled_block, out=scaled_block)
        if start != row_count:
            raise ValueError(f"blocks has {start} rows in total; expected row_count={row_count}")
        return cls(values, row_scales, column_scales)

    def combine_rows(self, weights: Floats) -> Floats:
        """Return the (N, L) product `weights @ matrix`."""
        weights = weights.reshape(len(weights), len(self.values)) * self.row_scales
        products = np.empty((len(weights), len(self.column_scales)), weights.dtype)
        if len(weights) <= MAX_MATVEC_BATCH_SIZE:
            for row_weights, product in zip(weights, products, strict=True):
                _combine_rows(row_weights, np.flatnonzero(row_weights), self.values, product)
            return np.multiply(products, self.column_scales, out=products)
        column_block = np.empty((len(self.values), _COLUMN_BLOCK_SIZE), weights.dtype)
        for start in range(0, products.shape[1], _COLUMN_BLOCK_SIZE):
            _dequantize_columns(self.values, self.column_scales, start, column_block)
            columns = products[:, start : start + _COLUMN_BLOCK_SIZE]
            np.matmul(weights, column_block[:, : columns.shape[1]], out=columns)
        return products


@compile_kernel
def _combine_rows(weights: Floats, row_indices: NDArray[np.intp], values: NDArray[np.int16], product: Floats) -> None:
    """Sum the weighted rows four at a time: concurrent memory streams have more bandwidth than one."""
    product[:] = 0
    group_count = len(row_indices) // 4
    for group_index in range(group_count):
        a, b, c, d = row_indices[group_index::group_count][:4]
        wa, wb, wc, wd = weights[a], weights[b], weights[c], weights[d]
        for i in range(len(product)):
            product[i] += wa * values[a, i] + wb * values[b, i] + wc * values[c, i] + wd * values[d, i]
    for row in row_indices[4 * group_count :]:
        weight = weights[row]
        for i in range(len(product)):
            product[i] += weight * values[row, i]


@compile_kernel
def _dequantize_columns(values: NDArray[np.int16], column_scales: Floats, start: int, column_block: Floats) -> None:
    scales = column_scales[start : start + column_block.shape[1]]
    for row in range(len(values)):
        source, target = values[row, start:], column_block[row]
        for column in range(len(scales)):
            target[column] = scales[column] * source[column]
