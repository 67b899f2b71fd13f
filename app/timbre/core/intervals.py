"""Intervals and sliding windows along the time axis."""

import numpy as np

from timbre.core.arrays import Floats, Integers, Mask


def find_intervals(mask: Mask) -> Integers:
    """Return the (N, 2) start and exclusive end index of each interval where `mask` is True."""
    padded_mask = np.zeros(len(mask) + 2, bool)
    padded_mask[1:-1] = mask
    return np.flatnonzero(padded_mask[1:] != padded_mask[:-1]).reshape(-1, 2)


def fill_gaps(mask: Mask, max_gap_length: int) -> Mask:
    """Return a copy of `mask` with every gap of up to `max_gap_length` between two intervals set to True."""
    filled_mask = mask.copy()
    for start, end in find_intervals(mask).ravel()[1:-1].reshape(-1, 2).tolist():
        if end - start <= max_gap_length:
            filled_mask[start:end] = True
    return filled_mask


def compute_sliding_max(values: Floats, radius: int) -> Floats:
    """Return the maximum of the non-negative `values` within `radius` elements of each index."""
    maxima = np.zeros(len(values) + 2 * radius, values.dtype)
    maxima[radius : radius + len(values)] = values
    width = 1
    while (shift := min(width, 2 * radius + 1 - width)) > 0:
        maxima = np.maximum(maxima[:-shift], maxima[shift:])
        width += shift
    return maxima
