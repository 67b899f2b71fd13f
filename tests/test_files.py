import stat

import pytest

from timbre.files import write_directory_atomically, write_file_atomically


def test_write_file_atomically_replaces_file_only_on_success(tmp_path):
    path = tmp_path / "data"
    path.write_text("old")
    with pytest.raises(KeyError), write_file_atomically(path) as temporary_path:
        temporary_path.write_text("incomplete")
        raise KeyError
    assert path.read_text() == "old"
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        assert path.read_text() == "old"
    assert path.read_text() == "new"
    assert list(tmp_path.iterdir()) == [path]


def test_write_file_atomically_restricts_private_file_to_owner(tmp_path):
    path = tmp_path / "keys" / "key"
    with write_file_atomically(path, private=True) as temporary_path:
        temporary_path.write_text("secret")
    assert [stat.S_IMODE(entry.stat().st_mode) for entry in (path, path.parent)] == [0o600, 0o700]


def test_write_directory_atomically_creates_nothing_on_error(tmp_path):
    with pytest.raises(KeyError), write_directory_atomically(tmp_path / "output") as temporary_directory:
        (temporary_directory / "file").write_text("incomplete")
        raise KeyError
    assert not list(tmp_path.iterdir())


def test_write_directory_atomically_merges_into_existing_directory(tmp_path):
    directory = tmp_path / "output"
    for contents in ({"kept": "1", "replaced": "1"}, {"replaced": "2"}):
        with write_directory_atomically(directory) as temporary_directory:
            for name, text in contents.items():
                (temporary_directory / name).write_text(text)
    assert {path.name: path.read_text() for path in directory.iterdir()} == {"kept": "1", "replaced": "2"}
    assert list(tmp_path.iterdir()) == [directory]
