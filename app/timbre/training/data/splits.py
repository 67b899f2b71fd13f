"""Grouping corpus entries by speaker and session, and holding out speakers."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import zip_longest

import numpy as np

from timbre.corpus import CorpusEntry
from timbre.errors import InvalidCorpus

MIN_SPEAKER_COUNT = 4  # for training, and again for calibration

_PREFERRED_RECORDING_COUNT = 6
_PREFERRED_HELD_OUT_COUNT = 12  # fewer speakers may not resolve even the default false-accept rate


def count_speakers(entries: Iterable[CorpusEntry]) -> int:
    return len({entry.speaker_id for entry in entries})


def group_by_speaker(entries: Iterable[CorpusEntry]) -> list[list[CorpusEntry]]:
    """Return one list per speaker, sorted by speaker id."""
    entries_by_speaker = defaultdict(list)
    for entry in entries:
        entries_by_speaker[entry.speaker_id].append(entry)
    return [entries_by_speaker[speaker_id] for speaker_id in sorted(entries_by_speaker)]


def interleave_groups(groups: Iterable[Sequence[CorpusEntry]]) -> list[CorpusEntry]:
    """Return the entries of `groups` in round-robin order."""
    return [entry for row in zip_longest(*groups) for entry in row if entry]


def interleave_sessions(speaker_entries: Iterable[CorpusEntry]) -> list[CorpusEntry]:
    """Return one speaker's entries in round-robin order over their sessions."""
    entries_by_session = defaultdict(list)
    for entry in speaker_entries:
        entries_by_session[entry.session_id].append(entry)
    return interleave_groups(entries_by_session.values())


def hold_out_speakers(
    entries: Sequence[CorpusEntry], max_count: int, fraction: float, seed: int
) -> tuple[list[CorpusEntry], list[CorpusEntry]]:
    """Return (remaining entries, held-out entries), preferring speakers with enough recordings for target trials."""
    groups = group_by_speaker(entries)
    if len(groups) < 2 * MIN_SPEAKER_COUNT:
        raise InvalidCorpus(
            f"The corpus has {len(groups)} speakers. Training and calibration require at least "
            f"{2 * MIN_SPEAKER_COUNT}, and an accurate model requires hundreds."
        )
    groups = [groups[index] for index in np.random.default_rng(seed).permutation(len(groups))]
    groups.sort(key=lambda group: -min(len(group), _PREFERRED_RECORDING_COUNT))
    held_out_count = min(max_count, max(min(_PREFERRED_HELD_OUT_COUNT, len(groups) // 2), int(fraction * len(groups))))
    # Reserve up to half of the count for multi-session speakers, but at most half of them: training needs them too.
    multi_session_groups = [group for group in groups if len({entry.session_id for entry in group}) > 1]
    multi_session_groups = multi_session_groups[: min(held_out_count, len(multi_session_groups)) // 2]
    candidate_ids = list(dict.fromkeys(group[0].speaker_id for group in multi_session_groups + groups))
    held_out_ids = set(candidate_ids[:held_out_count])
    return (
        [entry for entry in entries if entry.speaker_id not in held_out_ids],
        [entry for entry in entries if entry.speaker_id in held_out_ids],
    )


def validate_dev_split(training_entries: Sequence[CorpusEntry], dev_entries: Sequence[CorpusEntry]) -> None:
    """Raise InvalidCorpus unless `dev_entries` has enough speakers, none of them in `training_entries`."""
    dev_ids = {entry.speaker_id for entry in dev_entries}
    if shared_ids := sorted(dev_ids & {entry.speaker_id for entry in training_entries}):
        raise InvalidCorpus(
            f"{len(shared_ids)} speakers, such as {shared_ids[0]!r}, are in both the corpus and the dev list. "
            "Calibration requires speakers that the model was not trained on."
        )
    if len(dev_ids) < MIN_SPEAKER_COUNT:
        raise InvalidCorpus(
            f"The dev list has {len(dev_ids)} speakers; calibration requires at least {MIN_SPEAKER_COUNT}."
        )


def select_balanced_entries(entries: Sequence[CorpusEntry], max_count: int) -> list[CorpusEntry]:
    """Return at most `max_count` entries, spread evenly over speakers and sessions.

    Speakers are dropped only if they could not each contribute the two recordings of a target trial.
    """
    if len(entries) <= max_count:
        return list(entries)
    groups = sorted(group_by_speaker(entries), key=lambda group: len(group) < 2)[: max_count // 2]
    return interleave_groups(map(interleave_sessions, groups))[:max_count]
