import numpy as np
import pytest
from numpy.testing import assert_allclose

from timbre.core.float16 import convert_to_float16, multiply_matrices


@pytest.mark.parametrize("column_count", [1, 4, 7])
def test_multiply_matrices_matches_numpy_for_every_finite_float16(column_count):
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    matrix = np.resize(values[np.isfinite(values)], (70_001, column_count + 3)).astype(np.float32)
    right = np.random.default_rng(0).random((column_count, 2), np.float32)
    actual = multiply_matrices(convert_to_float16(matrix, 80_000)[: len(matrix), 2:-1], right)
    assert_allclose(actual, matrix[:, 2:-1].astype(float) @ right, rtol=1e-5, atol=1e-9)
