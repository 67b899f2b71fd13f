import pytest

from timbre.corpus import CorpusEntry, FileSource, read_corpus
from timbre.errors import InvalidCorpus


@pytest.fixture
def data_directory(tmp_path, create_files):
    create_files("wav/a.wav", "wav/b b.wav", "data/train/wav.scp")
    directory = tmp_path / "data/train"
    (directory / "wav.scp").write_text("a wav/a.wav\nb\twav/b b.wav\n")
    (directory / "utt2spk").write_text("a ann\nb bob\na-1 ann\na-2 bob\n")
    (directory / "spk2gender").write_text("ann f\n")
    return directory


def test_read_corpus_parses_kaldi_data_directory(data_directory, tmp_path):
    assert read_corpus(data_directory) == [
        CorpusEntry(FileSource(tmp_path / "wav/a.wav"), "a", "ann", gender="f"),
        CorpusEntry(FileSource(tmp_path / "wav/b b.wav"), "b", "bob"),
    ]


def test_read_corpus_parses_kaldi_segments(data_directory, tmp_path):
    (data_directory / "segments").write_text("a-1 a 0.5 3\na-2 a 3 -1 1\n")
    source = FileSource(tmp_path / "wav/a.wav")
    assert read_corpus(data_directory / "wav.scp") == [
        CorpusEntry(source, "a-1", "ann", "a", "f", start=0.5, end=3),
        CorpusEntry(source, "a-2", "bob", "a", channel=1, start=3),
    ]


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [
        ("wav.scp", "a wav/a.wav\nb flac -dc b.flac |\n", "wav.scp, line 2: piped commands are not executed"),
        ("wav.scp", "a wav/a.wav\na wav/c.wav\n", "wav.scp, line 2: .* line 1"),
        ("utt2spk", "a ann\n", "utt2spk has no speaker for utterance b"),
        ("utt2spk", "a ann\nb\n", "utt2spk, line 2: the id 'b' has no value"),
        ("segments", "a-1 c 0 1\n", "segments, line 1: wav.scp has no recording 'c'"),
        ("segments", "a-1 a 0\n", "segments, line 1: expected"),
        ("segments", "a-1 a 2 1\n", "segments, line 1: end"),
    ],
)
def test_kaldi_error_names_file_and_line(data_directory, file_name, content, message):
    (data_directory / file_name).write_text(content)
    with pytest.raises(InvalidCorpus, match=message):
        read_corpus(data_directory, require_speakers=True)
