import numpy as np
import pytest
from numpy.testing import assert_allclose

from timbre.core.quantization import MAX_MATVEC_BATCH_SIZE, QuantizedMatrix
from timbre.core.symmetric import pack_symmetric, solve_packed_systems


@pytest.mark.parametrize("vector_count", [1, MAX_MATVEC_BATCH_SIZE, MAX_MATVEC_BATCH_SIZE + 1])
@pytest.mark.parametrize(("row_count", "column_count"), [(1, 1), (3, 7), (42, 2500)])
def test_combine_rows_has_four_digit_precision_at_any_column_scale(vector_count, row_count, column_count):
    rng = np.random.default_rng(row_count)
    column_scales = 10 ** rng.uniform(-4, 4, column_count)
    matrix = rng.normal(size=(row_count, column_count)) * column_scales
    matrix[row_count // 2] *= row_count == 1
    weights = rng.random((vector_count, row_count)) * (rng.random((vector_count, row_count)) < 0.8)

    quantized = QuantizedMatrix.from_row_blocks(np.array_split(matrix, min(row_count, 5)), row_count, column_scales)

    assert_allclose(
        quantized.combine_rows(weights) / column_scales, weights @ matrix / column_scales, atol=1e-4 * row_count**0.5
    )


@pytest.mark.parametrize("condition", [1, 1e2, 1e5])
@pytest.mark.parametrize("size", [1, 2, 50])
def test_solve_packed_systems_converges_on_ill_conditioned_matrices(size, condition):
    rng = np.random.default_rng(size)
    eigenvectors = np.linalg.qr(rng.normal(size=(3, size, size))).Q
    matrices = eigenvectors * np.geomspace(1, condition, size) @ eigenvectors.mT
    right_sides = rng.normal(size=(3, size))
    right_sides[0] = 0

    actual = solve_packed_systems(np.array([pack_symmetric(matrix) for matrix in matrices]), right_sides)

    assert_allclose(actual, np.linalg.solve(matrices, right_sides[:, :, None])[:, :, 0], atol=1e-4)
