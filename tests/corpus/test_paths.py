import pytest

from timbre.corpus import read_corpus
from timbre.errors import InvalidCorpus


@pytest.fixture
def root(tmp_path, create_files):
    create_files("outside/x.wav", "root/ann/a.wav", "root/bob/b.wav")
    return tmp_path / "root"


def test_read_corpus_rejects_symlink_outside_root(root, tmp_path):
    assert len(read_corpus(root, root=root)) == 2
    (root / "bob/link.wav").symlink_to(tmp_path / "outside/x.wav")
    with pytest.raises(InvalidCorpus, match="outside the corpus root"):
        read_corpus(root, root=root)


@pytest.mark.parametrize("listed_path", ["../outside/x.wav", "..\\outside\\x.wav", "{}/outside/x.wav", "bob/link.wav"])
@pytest.mark.parametrize(
    ("file_name", "template"), [("list.csv", "path\nann/a.wav\n{}\n"), ("wav.scp", "a ann/a.wav\nx {}\n")]
)
def test_read_corpus_rejects_listed_path_outside_root(root, tmp_path, listed_path, file_name, template):
    (root / "bob/link.wav").symlink_to(tmp_path / "outside/x.wav")
    (root / file_name).write_text(template.format(listed_path.format(tmp_path)))
    with pytest.raises(InvalidCorpus, match=r"line \d: .* outside the corpus root"):
        read_corpus(root / file_name, root=root)


@pytest.mark.parametrize("file_name", ["manifest.csv", "utt2spk"])
def test_read_corpus_rejects_index_file_outside_root(root, tmp_path, file_name):
    (tmp_path / "outside/index").write_text("path speaker\nann/a.wav ann\n")
    (root / file_name).symlink_to(tmp_path / "outside/index")
    if file_name == "utt2spk":
        (root / "wav.scp").write_text("a ann/a.wav\n")
    with pytest.raises(InvalidCorpus, match="outside the corpus root"):
        read_corpus(root, root=root)


def test_read_corpus_rejects_corpus_outside_root(root, tmp_path):
    with pytest.raises(InvalidCorpus, match="outside the corpus root"):
        read_corpus(tmp_path / "outside", root=root)


def test_read_corpus_ignores_base_directory_outside_root(root):
    (root / "list.csv").write_text("path\noutside/x.wav\n")
    with pytest.raises(InvalidCorpus, match="None of the recordings"):
        read_corpus(root / "list.csv", root=root)
