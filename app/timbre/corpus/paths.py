"""Resolves the paths in a list of recordings to files."""

import os
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from timbre.errors import InvalidCorpus

_SAMPLED_PATH_COUNT = 20
_AUDIO_SUFFIXES = {
    *("3gp", "aac", "aif", "aifc", "aiff", "amr", "au", "avi", "awb", "caf", "flac", "m4a", "m4b", "mka", "mkv"),
    *("mov", "mp2", "mp3", "mp4", "nist", "oga", "ogg", "opus", "rf64", "sph", "spx", "w64", "wav", "wave", "weba"),
    *("webm", "wma", "wv1", "wv2"),
}
# Conventional names of the directory that stores a corpus's audio files.
AUDIO_DIRECTORY_NAMES = ("clips", "wavs", "wav", "audio", "audios", "flac", "recordings", "data")


class PathAllowlist:
    """Allows the paths inside `root` after symbolic links are resolved, or every path if `root` is None."""

    def __init__(self, root: Path | None) -> None:
        self._root = root and os.path.realpath(root)

    def allows_path(self, path: Path) -> bool:
        return self._root is None or Path(os.path.realpath(path)).is_relative_to(self._root)

    def validate_path(self, path: Path) -> Path:
        if not self.allows_path(path):
            raise InvalidCorpus(f"{path} is outside the corpus root directory.")
        return path


def has_audio_suffix(file_name: str) -> bool:
    return os.path.splitext(file_name)[1][1:].lower() in _AUDIO_SUFFIXES


def normalize_separators(listed_path: str) -> str:
    return listed_path.replace("\\", "/")


def find_base_directory(listed_paths: Sequence[str], candidates: Sequence[Path], allowlist: PathAllowlist) -> Path:
    """Return the first candidate in which one of a sample of `listed_paths` exists, or else `candidates[0]`."""
    sampled_paths = listed_paths[:: max(1, len(listed_paths) // _SAMPLED_PATH_COUNT)]
    for directory in candidates:
        if any(_is_allowed_file(directory / path, allowlist) for path in sampled_paths):
            return directory
    return candidates[0]


def resolve_audio_path(listed_path: str, base_directory: Path, allowlist: PathAllowlist) -> Path:
    """Raise ValueError, with a message for the user, if `allowlist` does not allow the resolved path."""
    path = base_directory / listed_path
    if os.name != "nt" and (listed_path[1:3] == ":/" or listed_path.startswith("//")):
        # An absolute Windows path in a copied corpus: use its longest suffix that exists under `base_directory`.
        parts = PureWindowsPath(listed_path).parts
        candidates = (base_directory.joinpath(*parts[index:]) for index in range(1, len(parts)))
        path = next((candidate for candidate in candidates if _is_allowed_file(candidate, allowlist)), path)
    if not allowlist.allows_path(path):
        raise ValueError(f"{listed_path[:200]!r} is outside the corpus root directory.")
    return path


def _is_allowed_file(path: Path, allowlist: PathAllowlist) -> bool:
    return allowlist.allows_path(path) and path.is_file()
