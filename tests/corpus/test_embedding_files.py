import struct
from pathlib import Path

import numpy as np
import pytest

from timbre.corpus.embedding_files import open_embedding_writer
from timbre.errors import InvalidRequest

VECTORS = {"ann/1.wav": np.array([1.5, -2, 3]), "zoë#t=0,3": np.array([4, 5, 6.25])}


def write_vectors(path, vectors):
    with open_embedding_writer(path, vectors) as write_embedding:
        for key, vector in vectors.items():
            write_embedding(key, vector)


def test_ark_writer_produces_kaldi_binary_vectors_and_offsets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_vectors(Path("a,b |/x.ark"), VECTORS)

    ark_path = tmp_path / "a,b |/x.ark"
    expected_ark, expected_scp = b"", ""
    for key, vector in VECTORS.items():
        expected_ark += f"{key} ".encode()
        expected_scp += f"{key} {ark_path}:{len(expected_ark)}\n"
        expected_ark += b"\0BFV \4" + struct.pack("<i3f", 3, *vector)
    assert ark_path.read_bytes() == expected_ark
    assert ark_path.with_suffix(".scp").read_text("utf-8") == expected_scp


@pytest.mark.parametrize(
    ("file_name", "key", "message"),
    [("x.npy", "a", "suffix"), ("x", "a", "suffix"), ("x.ark", "a 1.wav", "Kaldi key"), ("x.ark", "a\n", "Kaldi key")],
)
def test_open_embedding_writer_rejects_invalid_suffix_or_key(tmp_path, file_name, key, message):
    with pytest.raises(InvalidRequest, match=message):
        open_embedding_writer(tmp_path / file_name, [key])


@pytest.mark.parametrize("file_name", ["x.npz", "x.ark"])
def test_embedding_writer_preserves_existing_files_on_exception(tmp_path, file_name):
    write_vectors(tmp_path / file_name, VECTORS)
    expected_contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(KeyboardInterrupt), open_embedding_writer(tmp_path / file_name, ["a"]) as write_embedding:
        write_embedding("a", np.zeros(3))
        raise KeyboardInterrupt
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == expected_contents
