"""Random sampling for the detector's training data."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from timbre.core.arrays import Floats


def sample_item[T](rng: Generator, items: Sequence[T]) -> T:
    """Unlike `rng.choice`, this does not convert `items` to an array."""
    return items[int(rng.integers(len(items)))]


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def sample_contour(rng: Generator, length: int, knot_count: float) -> Floats:
    """Interpolate linearly between standard normal values: two endpoints and `knot_count` interior knots."""
    knots = rng.normal(size=int(knot_count) + 2)
    return np.interp(np.linspace(0, len(knots) - 1, length), np.arange(len(knots)), knots)
