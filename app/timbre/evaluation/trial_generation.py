"""Generates trials for a corpus that has speaker labels but no trial list."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from timbre.corpus import CorpusEntry
from timbre.errors import InvalidCorpus
from timbre.evaluation.trials import Enrollment, TrialList, format_session_model_id

_MAX_ENROLLMENT_SIZE = 3
_CANDIDATES_PER_NONTARGET = 4  # leaves enough candidates after filtering by gender


def generate_trials(entries: Sequence[CorpusEntry], max_nontargets: int = 500_000) -> TrialList:
    """Generate cross-session target trials and same-gender non-target trials, as far as the labels allow.

    If the entries have both roles, the roles apply. Otherwise up to three entries of each session form an enrollment.
    """
    indices_by_speaker = defaultdict(list)
    for index, entry in enumerate(entries):
        if entry.speaker_id:
            indices_by_speaker[entry.speaker_id].append(index)
    use_roles = {entry.role for entry in entries} >= {"enroll", "probe"}
    labeled_indices = [index for indices in indices_by_speaker.values() for index in indices]
    all_probes = np.array([index for index in labeled_indices if not use_roles or entries[index].role == "probe"], int)
    speakers = np.unique([entry.speaker_id for entry in entries], return_inverse=True)[1]
    gender_signs = np.array([{"f": 1, "m": -1}.get(entry.gender, 0) for entry in entries])
    enrollments_with_targets = [
        pair for indices in indices_by_speaker.values() for pair in _build_enrollments(entries, indices, use_roles)
    ]

    rng = np.random.default_rng(0)
    nontarget_count = max(1, max_nontargets // max(1, len(enrollments_with_targets)))
    candidate_count = _CANDIDATES_PER_NONTARGET * nontarget_count
    enrollments, probe_groups, target_masks = [], [], []
    for enrollment, target_probes in enrollments_with_targets:
        first_index = enrollment.entry_indices[0]
        candidates = all_probes
        if len(candidates) > candidate_count:
            candidates = rng.choice(candidates, candidate_count, replace=False)
        candidates = candidates[speakers[candidates] != speakers[first_index]]
        same_gender = candidates[gender_signs[candidates] * gender_signs[first_index] >= 0]
        nontarget_probes = rng.permutation(same_gender if len(same_gender) else candidates)[:nontarget_count]
        enrollments.append(enrollment)
        probe_groups.append(np.concatenate([target_probes, np.sort(nontarget_probes)]).astype(int))
        target_masks.append(np.arange(len(probe_groups[-1])) < len(target_probes))
    if not any(mask.any() for mask in target_masks) or all(mask.all() for mask in target_masks):
        raise InvalidCorpus("Trials need at least two speakers, and two recordings of at least one of them.")
    enrollment_indices = np.repeat(np.arange(len(enrollments)), [len(group) for group in probe_groups])
    return TrialList(
        entries, enrollments, enrollment_indices, np.concatenate(probe_groups), np.concatenate(target_masks)
    )


def _build_enrollments(
    entries: Sequence[CorpusEntry], speaker_indices: list[int], use_roles: bool
) -> Iterator[tuple[Enrollment, list[int]]]:
    """Yield one enrollment per session of a speaker, with the entry indices of its target probes."""
    sessions = defaultdict(list)
    for index in speaker_indices:
        sessions[entries[index].speaker_id, entries[index].session_id].append(index)
    probe_indices = [index for index in speaker_indices if not use_roles or entries[index].role == "probe"]
    for session_key, session_indices in sessions.items():
        if use_roles:
            enrolled_indices = [index for index in session_indices if entries[index].role == "enroll"]
        else:
            available_count = len(session_indices) if len(sessions) > 1 else len(session_indices) // 2
            enrolled_indices = session_indices[: min(_MAX_ENROLLMENT_SIZE, available_count)]
        if enrolled_indices:
            excluded_indices = set(session_indices if len(sessions) > 1 else enrolled_indices)
            enrollment = Enrollment(format_session_model_id(*session_key), tuple(enrolled_indices))
            yield enrollment, [index for index in probe_indices if index not in excluded_indices]
