"""Reads a tree of speaker directories, each with optional session directories.

Published corpora often group their speakers by subset, dialect region, gender, language or recording condition. Those
levels are recognized by their names, so that a group is never used as a speaker label.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from timbre.corpus.entry import CorpusEntry, FileSource
from timbre.corpus.paths import AUDIO_DIRECTORY_NAMES, PathAllowlist, has_audio_suffix
from timbre.errors import InvalidCorpus

type PathParts = tuple[str, ...]  # the components of a file's path, relative to the corpus directory

_NUMBER = r"[-_ ]?\d+"
# Groups that contain the same speakers under different conditions.
_CONDITION_NAME = re.compile(
    rf"(session|sess|day|week|visit|take|mic|microphone|channel|device|room){_NUMBER}|\d{{4}}-\d\d-\d\d"
    r"|clean|noisy|neutral|calm|happy|happiness|sad|sadness|angry|anger|fear(ful)?|disgust(ed)?|surprised?"
    r"|zero|one|two|three|four|five|six|seven|eight|nine",
    re.IGNORECASE,
)
# Groups in which equal directory names need not denote the same speaker.
_PARTITION_NAME = re.compile(
    r"(.+[-_])?(train(ing)?|dev(elopment)?|test(ing)?|eval(uation)?|val(id(ation)?)?|enroll?(ment)?)"
    rf"(set)?({_NUMBER}|[-_](set|data|clean|other|wav|aac).*)?"
    rf"|(dr|dialect|region|part|dis[ck]|cd|batch|fold|group){_NUMBER}"
    r"|[mf]|(fe)?males?|(wo)?m[ae]n|adults?|child(ren)?"
    r"|(en|de|fr|es|it|pt|nl|pl|ru|zh|ja|ko|ar|hi|tr)([-_][a-z]{2})?"
    r"|(mls_)?(english|german|french|spanish|italian|portuguese|dutch|polish|russian|chinese|japanese|arabic|hindi)"
    rf"|{'|'.join(AUDIO_DIRECTORY_NAMES)}|aac|mp3",
    re.IGNORECASE,
)
_SPEAKER_NAME = re.compile(rf"(speaker|spkr?|talker|actor|subject){_NUMBER}|id\d{{5}}", re.IGNORECASE)
_SPEECH_COMMANDS_FILE_NAME = re.compile(r"(\w+)_nohash_\d+\.\w+")  # its directories are words
_MIN_DEEP_TREE_SPEAKERS = 10  # fewer directories that all contain deep trees may be subsets


def iterate_wrapper_directories(directory: Path) -> Iterator[Path]:
    """Yield `directory`, then each only subdirectory, as archives nest them. Symbolic links are not followed."""
    yield directory
    subdirectories = [child for child in _list_visible_children(directory) if child.info.is_dir(follow_symlinks=False)]
    if len(subdirectories) == 1:
        yield from iterate_wrapper_directories(subdirectories[0])


def read_speaker_directories(directory: Path, require_speakers: bool, allowlist: PathAllowlist) -> list[CorpusEntry]:
    """Entry ids are paths relative to `directory`. `require_speakers` omits files outside the speaker directories."""
    files = list(_iterate_audio_files(directory, (), allowlist, {os.path.realpath(directory)}))
    speaker_depths = dict(_find_speaker_depths(files, depth=0, is_grouped=False))
    entries = [_build_entry(directory, parts, speaker_depths.get(parts)) for parts in files]
    if not require_speakers or not entries:
        return entries
    labeled_entries = [entry for entry in entries if entry.speaker_id]
    if not labeled_entries:
        raise InvalidCorpus(
            f"{directory} has no speaker directories: no directory in {entries[0].id!r} names a speaker. "
            "Store each speaker's recordings in a directory of their own, or use a manifest."
        )
    _validate_speaker_directories(directory, speaker_depths)
    return labeled_entries


def _find_speaker_depths(files: Sequence[PathParts], depth: int, is_grouped: bool) -> Iterator[tuple[PathParts, int]]:
    """Yield each file that is in a speaker directory, with the index of that directory among its path components."""
    subtrees = defaultdict(list)
    for parts in files:
        if len(parts) > depth + 1:
            subtrees[parts[depth]].append(parts)
    child_names = {parts[depth + 1] for parts in files if len(parts) > depth + 2}
    is_wrapper = len(subtrees) == 1 and bool(child_names) and not is_grouped
    is_group_level = _match_most_names(subtrees, _CONDITION_NAME, _PARTITION_NAME) or (
        _match_most_names(child_names, _SPEAKER_NAME) and not _match_most_names(subtrees, _SPEAKER_NAME)
    )
    for subtree in subtrees.values():
        if is_wrapper or is_group_level:
            yield from _find_speaker_depths(subtree, depth + 1, is_grouped or len(subtrees) > 1)
        else:
            yield from ((parts, depth) for parts in subtree)


def _match_most_names(names: Collection[str], *patterns: re.Pattern[str]) -> bool:
    """Whether more than half of `names` match one of `patterns`."""
    return 2 * sum(any(pattern.fullmatch(name) for pattern in patterns) for name in names) > len(names)


def _build_entry(directory: Path, parts: PathParts, speaker_depth: int | None) -> CorpusEntry:
    speaker_id = session_id = ""
    if match := _SPEECH_COMMANDS_FILE_NAME.fullmatch(parts[-1]):
        speaker_id = match[1]
    elif speaker_depth is not None and parts[speaker_depth] != "_background_noise_":
        conditions = filter(_CONDITION_NAME.fullmatch, parts[:speaker_depth])
        speaker_id, session_id = parts[speaker_depth], "/".join([*conditions, *parts[speaker_depth + 1 : -1]])
    return CorpusEntry(FileSource(directory.joinpath(*parts)), "/".join(parts), speaker_id, session_id)


def _validate_speaker_directories(directory: Path, speaker_depths: dict[PathParts, int]) -> None:
    """Raise InvalidCorpus if the tree has more than one plausible labeling."""
    remedy = "Pass the directory that contains the speaker directories, or a manifest."
    directories_by_speaker: dict[str, PathParts] = {}
    for parts in dict.fromkeys(parts[: depth + 1] for parts, depth in speaker_depths.items()):
        first_parts = directories_by_speaker.setdefault(parts[-1], parts)
        if not all(map(_CONDITION_NAME.fullmatch, set(parts) ^ set(first_parts))):
            raise InvalidCorpus(
                f"In {directory}, {'/'.join(first_parts)} and {'/'.join(parts)} may be one speaker or two. {remedy}"
            )
    is_deep_tree = all(len(parts) > depth + 3 for parts, depth in speaker_depths.items())
    if is_deep_tree and 0 < len(directories_by_speaker) < _MIN_DEEP_TREE_SPEAKERS:
        example_path = directory.joinpath(*next(iter(speaker_depths)))
        raise InvalidCorpus(f"It is ambiguous which directory names the speaker of {example_path}. {remedy}")


def _list_visible_children(directory: Path) -> list[Path]:
    visible_children = [
        child for child in directory.iterdir() if not child.name.startswith(".") and child.name != "__MACOSX"
    ]
    return sorted(visible_children, key=lambda child: child.name)


def _iterate_audio_files(
    directory: Path, parts: PathParts, allowlist: PathAllowlist, visited_directories: set[str]
) -> Iterator[PathParts]:
    for child in _list_visible_children(directory):
        if child.info.is_symlink():
            allowlist.validate_path(child)
        if child.info.is_dir():
            if (real_path := os.path.realpath(child)) not in visited_directories:
                visited_directories.add(real_path)
                yield from _iterate_audio_files(child, (*parts, child.name), allowlist, visited_directories)
        elif has_audio_suffix(child.name):
            yield (*parts, child.name)
