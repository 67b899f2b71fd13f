"""Selects the reader for a corpus path."""

from pathlib import Path

from timbre.corpus.directories import iterate_wrapper_directories, read_speaker_directories
from timbre.corpus.entry import CorpusEntry
from timbre.corpus.kaldi import read_kaldi_directory
from timbre.corpus.manifest import read_manifest
from timbre.corpus.paths import PathAllowlist
from timbre.errors import InvalidCorpus

_INDEX_FILE_NAMES = ("wav.scp", "manifest.tsv", "manifest.csv", "manifest.jsonl")


def read_corpus(path: Path | str, *, require_speakers: bool = False, root: Path | None = None) -> list[CorpusEntry]:
    """Read and validate a manifest, a directory of speakers or a Kaldi data directory. No audio is decoded.

    With `require_speakers`, every entry has a `speaker_id`. With `root`, a path that resolves outside that directory
    raises InvalidCorpus.
    """
    allowlist = PathAllowlist(root)
    path = allowlist.validate_path(path if isinstance(path, Path) else Path(path))  # keeps a subclass
    if path.is_dir() and (index_path := _find_index_file(path)):
        path = allowlist.validate_path(index_path)
    if path.is_dir():
        entries = read_speaker_directories(path, require_speakers, allowlist)
    elif path.name == "wav.scp":
        entries = read_kaldi_directory(path.parent, require_speakers, allowlist)
    else:
        entries = read_manifest(path, require_speakers, allowlist)
    if not entries:
        raise InvalidCorpus(f"{path} contains no recordings.")
    if all(entry.is_missing for entry in entries):
        raise InvalidCorpus(
            f"None of the recordings in {path} exists; the first path resolves to {entries[0].path}. "
            "Relative paths are resolved against the directory of the list."
        )
    return entries


def _find_index_file(directory: Path) -> Path | None:
    candidates = (level / name for level in iterate_wrapper_directories(directory) for name in _INDEX_FILE_NAMES)
    return next((path for path in candidates if path.is_file()), None)
