import pytest

from timbre.corpus import read_corpus
from timbre.errors import InvalidCorpus


def list_labels(entries):
    return [f"{entry.speaker_id}:{entry.session_id}" for entry in entries]


@pytest.mark.parametrize("wrapper", ["", "corpus/", "LibriSpeech/dev-clean/"])
def test_read_corpus_labels_speakers_and_sessions_by_directory(tmp_path, create_files, wrapper):
    audio_paths = ["ann/1.WAV", "ann/2.flac", "bob/monday/1.m4a", "bob/tuesday/1.m4a"]
    ignored_paths = ["README.txt", "intro.mp3", "ann/.DS_Store", "ann/._1.WAV", "bob/monday/words.txt", "docs/a.pdf"]
    create_files(*(wrapper + path for path in audio_paths + ignored_paths), "__MACOSX/ann/1.WAV")
    (tmp_path / wrapper / "bob/loop").symlink_to(tmp_path / wrapper)

    entries = read_corpus(tmp_path, require_speakers=True)

    assert [entry.id for entry in entries] == [wrapper + path for path in audio_paths]
    assert list_labels(entries) == ["ann:", "ann:", "bob:monday", "bob:tuesday"]


CORPUS_LAYOUTS = {
    "timit subset": {"DR1/FAB0/SA1.WAV": "FAB0:", "DR1/MCD0/SA1.WAV": "MCD0:", "DR2/MEF0/SA1.WAV": "MEF0:"},
    "timit root": {"TEST/DR1/FAB0/SA1.WAV": "FAB0:", "TRAIN/DR1/MCD0/SA1.WAV": "MCD0:"},
    "librispeech subsets": {"dev-clean/1/10/a.flac": "1:10", "train-other-500/2/20/a.flac": "2:20"},
    "voxceleb subsets": {"dev/aac/id00012/x/1.m4a": "id00012:x", "vox1_test_wav/wav/id10270/y/1.wav": "id10270:y"},
    "aishell": {"wav/dev/S0724/a.wav": "S0724:", "wav/test/S0764/a.wav": "S0764:", "wav/train/S0002/a.wav": "S0002:"},
    "genders": {"female/ann/a.wav": "ann:", "male/bob/a.wav": "bob:"},
    "languages": {"de/ann/a.wav": "ann:", "en-US/bob/a.wav": "bob:"},
    "sessions above speakers": {
        "day1/ann/a.wav": "ann:day1",
        "day1/bob/a.wav": "bob:day1",
        "day2/ann/a.wav": "ann:day2",
    },
    "unknown groups of numbered speakers": {
        "north/speaker01/a.wav": "speaker01:",
        "south/speaker02/a.wav": "speaker02:",
    },
    "speech commands": {
        "bed/00f0_nohash_0.wav": "00f0:",
        "cat/00f0_nohash_0.wav": "00f0:",
        "cat/1a2b_nohash_0.wav": "1a2b:",
    },
    "sessions below speakers": {"ann/day1/a.wav": "ann:day1", "bob/test/a.wav": "bob:test"},
    "one speaker named like a group": {"ann/a.wav": "ann:", "bob/a.wav": "bob:", "dev/a.wav": "dev:"},
}


@pytest.mark.parametrize("layout", CORPUS_LAYOUTS)
def test_read_corpus_finds_speaker_level_in_corpus_layout(tmp_path, create_files, layout):
    create_files(*CORPUS_LAYOUTS[layout])
    assert list_labels(read_corpus(tmp_path, require_speakers=True)) == list(CORPUS_LAYOUTS[layout].values())


@pytest.mark.parametrize(
    "paths",
    [["a.wav", "b.wav"], ["clips/a.mp3", "clips/b.mp3"], ["test/a.wav", "train/b.wav"], ["angry/a.wav", "sad/b.wav"]],
)
def test_read_corpus_assigns_no_speaker_without_speaker_directories(tmp_path, create_files, paths):
    create_files(*paths)
    assert [(entry.id, entry.speaker_id) for entry in read_corpus(tmp_path)] == [(path, "") for path in paths]
    with pytest.raises(InvalidCorpus, match="no speaker directories"):
        read_corpus(tmp_path, require_speakers=True)


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["north/1/10/a.flac", "north/2/20/a.flac", "south/3/30/a.flac"], "which directory names the speaker"),
        (["female/01/a.wav", "male/01/a.wav"], "female/01 and male/01 may be one speaker or two"),
    ],
)
def test_read_corpus_rejects_ambiguous_speaker_directories(tmp_path, create_files, paths, message):
    create_files(*paths)
    with pytest.raises(InvalidCorpus, match=message):
        read_corpus(tmp_path, require_speakers=True)


def test_read_corpus_omits_speech_commands_noise_directory(tmp_path, create_files):
    create_files("_background_noise_/white.wav", "bed/00f0_nohash_0.wav")
    assert list_labels(read_corpus(tmp_path, require_speakers=True)) == ["00f0:"]


def test_read_corpus_does_not_search_symlinked_directory_for_manifest(tmp_path, create_files):
    create_files("corpus/a.wav", "other/b.wav", "other/manifest.csv")
    (tmp_path / "corpus/link").symlink_to(tmp_path / "other")
    assert [entry.id for entry in read_corpus(tmp_path / "corpus")] == ["a.wav", "link/b.wav"]
