"""Writes embeddings incrementally, as NumPy's .npz or as a Kaldi archive with its script file."""

import io
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile, ZipInfo

import numpy as np

from timbre.core.arrays import Floats
from timbre.errors import InvalidRequest
from timbre.files import write_file_atomically

type EmbeddingWriter = Callable[[str, Floats], None]


def open_embedding_writer(path: Path, keys: Iterable[str]) -> AbstractContextManager[EmbeddingWriter]:
    """Select the format by the suffix of `path`, and validate `keys` for it before any embedding is extracted.

    The output appears only if the context exits without an exception.
    """
    match path.suffix.lower():
        case ".npz":
            return _open_npz_writer(path)
        case ".ark":
            for key in keys:
                if not key.isprintable() or " " in key:
                    raise InvalidRequest(
                        f"The id {key[:200]!r} is not a valid Kaldi key: it contains whitespace or control characters. "
                        "Write a .npz file, or name the recordings in a wav.scp file."
                    )
            return _open_ark_writer(path)
    raise InvalidRequest(f"The output file {path} must have the suffix .npz (NumPy) or .ark (Kaldi).")


@contextmanager
def _open_npz_writer(path: Path) -> Iterator[EmbeddingWriter]:
    """`numpy.savez` would need all embeddings in memory, and reserves the keys `file` and `allow_pickle`."""
    with write_file_atomically(path) as temporary_path, ZipFile(temporary_path, "w") as archive:

        def write_embedding(key: str, vector: Floats) -> None:
            buffer = io.BytesIO()
            np.lib.format.write_array(buffer, vector, allow_pickle=False)
            member_name = key.encode(errors="backslashreplace").decode()  # a file name may be invalid UTF-8
            archive.writestr(ZipInfo(f"{member_name}.npy"), buffer.getvalue())

        yield write_embedding


@contextmanager
def _open_ark_writer(path: Path) -> Iterator[EmbeddingWriter]:
    """The user's path never enters Kaldi's wspecifier, where commas and pipe characters are syntax."""
    from kaldi_native_io import FloatVectorWriter

    with (
        write_file_atomically(path.with_suffix(".scp")) as temporary_scp_path,
        write_file_atomically(path) as temporary_ark_path,
        TemporaryDirectory() as staging_directory,
    ):
        staged_ark_path, staged_scp_path = Path(staging_directory, "ark"), Path(staging_directory, "scp")
        with FloatVectorWriter(f"ark,scp:{staged_ark_path},{staged_scp_path}") as writer:
            yield lambda key, vector: writer.write(key, vector.astype(np.float32))
        shutil.copyfile(staged_ark_path, temporary_ark_path)
        script = staged_scp_path.read_bytes()
        temporary_scp_path.write_bytes(script.replace(bytes(staged_ark_path), bytes(path.absolute())))
