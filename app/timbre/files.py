"""Atomic, durable writes: a reader sees the complete result or nothing, also after a crash."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def write_file_atomically(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield an empty temporary file that replaces `path` if the block succeeds.

    With `private`, only the owner can read the file and a newly created parent directory.
    """
    with _reserve_temporary_path(path, private) as temporary_path:
        temporary_path.touch(mode=0o600 if private else 0o666)
        yield temporary_path
        _sync_path(temporary_path)
        temporary_path.replace(path)
    _sync_path(path.parent)


@contextmanager
def write_directory_atomically(directory: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield an empty temporary directory that is renamed to `directory` if the block succeeds.

    If `directory` exists, as a mount point or from a concurrent writer, each file replaces its namesake atomically
    and other files are kept.
    """
    with _reserve_temporary_path(directory, private) as temporary_directory:
        temporary_directory.mkdir(mode=0o700 if private else 0o777)
        yield temporary_directory
        file_paths = [path for path in temporary_directory.rglob("*") if path.is_file()]
        for path in (*file_paths, *{path.parent for path in file_paths}):
            _sync_path(path)
        try:
            temporary_directory.rename(directory)
        except OSError:
            if not directory.is_dir():
                raise
            for path in file_paths:
                with write_file_atomically(directory / path.relative_to(temporary_directory)) as temporary_path:
                    path.move(temporary_path)
    _sync_path(directory.parent)


@contextmanager
def _reserve_temporary_path(path: Path, private: bool) -> Iterator[Path]:
    """Yield an unused path on the file system of `path`. Its name matches no pattern that readers search for."""
    path.parent.mkdir(mode=0o700 if private else 0o777, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".timbre-") as parent_directory:
        yield Path(parent_directory, "incomplete")


def _sync_path(path: Path) -> None:
    if os.name != "posix" and path.is_dir():  # only POSIX can open a directory
        return
    descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
