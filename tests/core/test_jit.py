import errno
import importlib.util
import sys

import numba
import pytest
from numba.core import caching

KERNEL_SOURCE = """
from timbre.core.jit import compile_kernel

@compile_kernel
def add_constant(value):
    return value + {constant}
"""


@pytest.fixture
def import_kernel(tmp_path, monkeypatch):
    """A function that imports the kernel like a new process would, with its cache under `tmp_path`."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    path = tmp_path / "cached_kernel.py"

    def import_kernel(constant=0x1234567):
        source = KERNEL_SOURCE.format(constant=constant)
        if not path.exists() or path.read_text() != source:
            path.write_text(source)
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, path.stem, module)
        spec.loader.exec_module(module)
        return module.add_constant

    return import_kernel


def raise_disk_full(*arguments):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize(
    "corrupt",
    [lambda content: b"", lambda content: content[: len(content) // 2], lambda content: bytes(len(content))],
    ids=["empty", "truncated", "zeroed"],
)
def test_corrupt_cache_file_is_rebuilt(import_kernel, tmp_path, pattern, corrupt):
    import_kernel()(0)
    (path,) = tmp_path.rglob(pattern)
    path.write_bytes(corrupt(path.read_bytes()))

    assert import_kernel()(1) == 0x1234568

    kernel = import_kernel()
    assert kernel(2) == 0x1234569
    assert kernel.stats.cache_hits


def test_corrupt_machine_code_is_not_executed(import_kernel, tmp_path):
    import_kernel()(0)
    (path,) = tmp_path.rglob("*.nbc")
    path.write_bytes(path.read_bytes().replace(b"\x67\x45\x23\x01", b"\x00\x45\x23\x01"))

    assert import_kernel()(0) == 0x1234567


def test_full_disk_does_not_prevent_compilation(import_kernel, monkeypatch):
    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", raise_disk_full)
    assert import_kernel(5)(1) == 6


def test_unwritable_cache_directories_do_not_prevent_compilation(import_kernel, monkeypatch):
    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", raise_disk_full)
    assert import_kernel(5)(1) == 6


def test_partial_cache_write_does_not_restore_previous_kernel_version(import_kernel, monkeypatch):
    import_kernel(5)(1)
    with monkeypatch.context() as patch:
        patch.setattr(caching.IndexDataCacheFile, "_save_data", raise_disk_full)
        assert import_kernel(5000)(1) == 5001
    assert import_kernel(5000)(1) == 5001
