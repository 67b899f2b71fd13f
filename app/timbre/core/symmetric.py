"""Symmetric matrices in packed triangular storage, factorized and solved in their own dtype."""

import ctypes
from collections.abc import Callable
from functools import cache
from math import isqrt
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address
from scipy.linalg import lapack

from timbre.core.arrays import Floats
from timbre.core.jit import compile_kernel

_RELATIVE_TOLERANCE = 1e-5  # residual norm relative to the right side
_STEPS_PER_DIMENSION = 10  # exact arithmetic would need 1


@cache
def _get_lapack_routine(name: str, dtype: np.dtype[Any]) -> Any:
    return lapack.get_lapack_funcs(name, dtype=dtype)


@cache
def _get_nogil_lapack_routine(name: str, dtype: np.dtype[Any]) -> Callable[..., None]:
    """Return a LAPACK routine that releases the GIL. SciPy's wrappers hold it, which serializes training threads."""
    address = get_cython_function_address(
        "scipy.linalg.cython_lapack", _get_lapack_routine(name, dtype).typecode + name
    )
    return ctypes.CFUNCTYPE(None)(address)


def get_packed_length(size: int) -> int:
    return size * (size + 1) // 2


@cache
def get_diagonal_indices(size: int) -> Any:
    """Return the indices of the diagonal elements in a packed triangle."""
    return np.concatenate([[0], np.cumsum(np.arange(size, 1, -1))])


def pack_symmetric(matrix: Floats) -> Floats:
    """Return the lower triangle of `matrix` in column-major order."""
    return _get_lapack_routine("trttp", matrix.dtype)(matrix, uplo="L")[0]


def _unpack_lower_triangle(packed: Floats) -> Floats:
    return _get_lapack_routine("tpttr", packed.dtype)(isqrt(2 * len(packed)), packed, uplo="L")[0]


def unpack_symmetric(packed: Floats) -> Floats:
    lower = _unpack_lower_triangle(packed)
    return lower + np.tril(lower, -1).T


class Cholesky:
    """The Cholesky factorization of a packed positive-definite matrix."""

    def __init__(self, packed: Floats) -> None:
        self._lower, lapack_info = _unpack_lower_triangle(packed), ctypes.c_int()
        size = self._size = ctypes.byref(ctypes.c_int(len(self._lower)))
        _get_nogil_lapack_routine("potrf", self._lower.dtype)(
            b"L", size, self._lower.ctypes, size, ctypes.byref(lapack_info)
        )
        if lapack_info.value:
            raise np.linalg.LinAlgError(f"leading minor {lapack_info.value} is not positive definite")

    def solve_system(self, right_side: Floats) -> Floats:
        if right_side.ndim == 1:  # potrs takes two or three times as long on one vector
            substitute = _get_lapack_routine("trtrs", self._lower.dtype)
            return substitute(self._lower, substitute(self._lower, right_side, lower=True)[0], lower=True, trans=1)[0]
        return _get_lapack_routine("potrs", self._lower.dtype)(self._lower, right_side, lower=True)[0]

    def compute_log_determinant(self) -> float:
        return 2 * float(np.log(self._lower.diagonal()).sum(dtype=np.float64))

    def compute_packed_inverse(self) -> Floats:
        """Invert in the rectangular full packed format, which is up to twice as fast as `potri`."""
        dtype = self._lower.dtype
        rectangular_packed = _get_lapack_routine("trttf", dtype)(self._lower, uplo="L")[0]
        _get_nogil_lapack_routine("pftri", dtype)(
            b"N", b"L", self._size, rectangular_packed.ctypes, ctypes.byref(ctypes.c_int())
        )
        return _get_lapack_routine("tfttp", dtype)(len(self._lower), rectangular_packed, uplo="L")[0]


def compute_packed_outer(vector: Floats) -> Floats:
    return pack_symmetric(np.outer(vector, vector).T)


@compile_kernel
def solve_packed_systems(matrices: Floats, right_sides: Floats) -> Floats:
    """Return the (N, R) solutions for packed positive-definite `matrices`, by Jacobi-preconditioned CG.

    A recording's precision matrix takes about 15 iterations: at rank 600, a third of the cost of factorizing it.
    """
    size = right_sides.shape[1]
    if matrices.shape != (len(right_sides), size * (size + 1) // 2):
        raise ValueError("matrices must have shape (N, R(R+1)/2) for right_sides of shape (N, R)")
    solutions, diagonal, product = (
        np.zeros_like(right_sides),
        np.empty_like(right_sides[0]),
        np.empty_like(right_sides[0]),
    )
    for n in range(len(right_sides)):
        matrix, right_side, solution = matrices[n], right_sides[n], solutions[n]
        for i in range(size):
            diagonal[i] = matrix[i * size - i * (i - 1) // 2]
        residual, direction = right_side.copy(), right_side / diagonal
        error = (residual * direction).sum()
        error_tolerance = _RELATIVE_TOLERANCE**2 * error
        for _ in range(_STEPS_PER_DIMENSION * size):
            if error <= error_tolerance:
                break
            _multiply_packed(matrix, direction, product)
            step = error / (direction * product).sum()
            solution += step * direction
            residual -= step * product
            previous_error, error = error, (residual * residual / diagonal).sum()
            direction = residual / diagonal + error / previous_error * direction
    return solutions


@compile_kernel
def _multiply_packed(packed: Floats, vector: Floats, product: Floats) -> None:
    product[:] = 0
    start = 0
    for j, element in enumerate(vector):
        column, vector_tail, sums = packed[start : start + len(vector) - j], vector[j:], product[j:]
        total = -column[0] * element
        for i in range(len(column)):
            total += column[i] * vector_tail[i]
            sums[i] += column[i] * element
        product[j] += total
        start += len(column)
