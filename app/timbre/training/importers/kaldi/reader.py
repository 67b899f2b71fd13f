"""Kaldi's serialization of objects, binary or text. kaldi-native-io reads neither tokens nor packed matrices."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from timbre.core.arrays import Floats
from timbre.errors import InvalidBundle

_BINARY_HEADER = b"\0B"
_TOKEN_PATTERN = re.compile(rb"\s*(\S{1,64})(?:\s|\Z)")
_TEXT_ARRAY_PATTERN = re.compile(rb"\s*\[([^\]]*)\]")
_DTYPES = {"F": "<f4", "D": "<f8"}


class KaldiReader:
    """Each method reads the next value, and raises ValueError if it has another type, is cut off or is not finite."""

    def __init__(self, content: bytes) -> None:
        self._content, self._is_binary = content, content.startswith(_BINARY_HEADER)
        self._offset = len(_BINARY_HEADER) if self._is_binary else 0

    def read_token(self, *expected_tokens: str) -> str:
        token = self._read_match(_TOKEN_PATTERN, " or ".join(expected_tokens) or "a number").decode("latin-1")
        if expected_tokens and token not in expected_tokens:
            raise ValueError(f"expected {' or '.join(expected_tokens)}, but found {token!a}")
        return token

    def read_size(self) -> int:
        size = int(self._read_scalar("i") if self._is_binary else self.read_token())
        if size < 0:
            raise ValueError(f"the size {size} is negative")
        return size

    def read_float(self) -> float:
        value = float(self._read_scalar("f") if self._is_binary else self.read_token())
        return float(_validate_finite(np.array(value)))

    def read_vector(self) -> Floats:
        if not self._is_binary:
            return _parse_numbers(self._read_match(_TEXT_ARRAY_PATTERN, "a vector"))
        return self._read_values(self._read_dtype("V"), self.read_size())

    def read_matrix(self) -> Floats:
        if not self._is_binary:
            lines = self._read_match(_TEXT_ARRAY_PATTERN, "a matrix").strip().splitlines()
            return np.array([_parse_numbers(line) for line in lines], ndmin=2)
        dtype, row_count, column_count = self._read_dtype("M"), self.read_size(), self.read_size()
        return self._read_values(dtype, row_count * column_count).reshape(row_count, column_count)

    def read_symmetric_matrix(self, size: int) -> Floats:
        """Read a lower triangle in row-major order."""
        if self._is_binary:
            dtype, stored_size = self._read_dtype("P"), self.read_size()
            values = self._read_values(dtype, stored_size * (stored_size + 1) // 2)
        else:
            values = self.read_vector()
        if len(values) != size * (size + 1) // 2:
            raise ValueError(f"a packed matrix has {len(values)} values; expected those of size {size}")
        matrix = np.zeros((size, size))
        matrix[np.tri(size, dtype=bool)] = values
        return matrix + np.tril(matrix, -1).T

    def _read_match(self, pattern: re.Pattern[bytes], description: str) -> bytes:
        if not (match := pattern.match(self._content, self._offset)):
            raise ValueError(f"expected {description} at byte {self._offset:,}")
        self._offset = match.end()
        return match[1]

    def _read_dtype(self, kind: str) -> np.dtype[np.generic]:
        return np.dtype(_DTYPES[self.read_token(f"F{kind}", f"D{kind}")[0]])

    def _read_scalar(self, kind: str) -> float:
        byte_count = int(self._read_values(np.dtype("u1"), 1)[0])
        if byte_count not in (4, 8):
            raise ValueError(f"expected a number at byte {self._offset - 1:,}")
        return float(self._read_values(np.dtype(f"<{kind}{byte_count}"), 1)[0])

    def _read_values(self, dtype: np.dtype[np.generic], count: int) -> Floats:
        start, self._offset = self._offset, self._offset + count * dtype.itemsize
        if self._offset > len(self._content):
            raise ValueError(f"the file is truncated at byte {len(self._content):,}")
        return _validate_finite(np.frombuffer(self._content, dtype, count, start).astype(np.float64))


@contextmanager
def open_kaldi_file(path: Path) -> Iterator[KaldiReader]:
    """Convert a ValueError of the block, which includes NumPy's LinAlgError, to InvalidBundle with the `path`."""
    try:
        yield KaldiReader(path.read_bytes())
    except ValueError as error:
        raise InvalidBundle(f"The Kaldi file {path} cannot be imported: {error}.") from error


def _parse_numbers(text: bytes) -> Floats:
    return _validate_finite(np.array(text.split(), np.float64))


def _validate_finite(values: Floats) -> Floats:
    if not np.isfinite(values).all():
        raise ValueError("it contains a value that is not finite")
    return values
