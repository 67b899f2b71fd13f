"""Numba compilation, for loops where NumPy would make several passes over memory or hold the GIL."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

# Reassociation lets sums be vectorized. NaN and infinity keep their IEEE 754 semantics.
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
_DIGEST_SIZE = hashlib.sha256().digest_size


def compile_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` at its first call with each type signature, and cache the machine code on disk.

    Kernels do not check indices, so validate the shapes that come from a bundle.
    Access matrix rows by index: Numba does not vectorize over rows that come from an iterator.
    """
    kernel = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # no cache directory is writable, so each process compiles its own copy
        kernel._cache = _FaultTolerantCache(function)
    return cast(F, kernel)


class _FaultTolerantCache(FunctionCache):
    """The cache of `numba.njit(cache=True)`, except that a failed read is a miss and a failed write is skipped."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source_stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _VerifiedCacheFile(self.cache_path, self._impl.filename_base, source_stamp)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except Exception:  # deserializing corrupt bytes can raise any type
            with suppress(OSError):
                self.flush()  # resets the index, so that the recompiled kernel can be saved
            return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        with suppress(Exception):  # a full disk, or a corrupt index that could not be reset
            super().save_overload(signature, compile_result)


class _VerifiedCacheFile(IndexDataCacheFile):
    """Stores a checksum and the key with each entry: corrupt or stale machine code would crash or miscompute."""

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (self._source_stamp, key, data))

    def load(self, key: Any) -> Any:
        entry = super().load(key)
        return entry[2] if entry and entry[:2] == (self._source_stamp, key) else None

    def _dump(self, value: Any) -> bytes:
        serialized = super()._dump(value)
        return serialized + hashlib.sha256(serialized).digest()

    def _load_data(self, name: str) -> Any:
        with open(self._data_path(name), "rb") as file:
            content = file.read()
        is_intact = hashlib.sha256(content[:-_DIGEST_SIZE]).digest() == content[-_DIGEST_SIZE:]
        return super()._load_data(name) if is_intact else None
