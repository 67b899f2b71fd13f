"""The in-memory form of a trial list."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array, csgraph

from timbre.core.arrays import Integers, Mask
from timbre.corpus import CorpusEntry


@dataclass(frozen=True)
class Enrollment:
    id: str  # the model id in trial files and score files
    entry_indices: tuple[int, ...]  # into TrialList.entries


@dataclass(frozen=True, eq=False)
class TrialList:
    """N trials, each of which compares an enrollment with a probe."""

    entries: Sequence[CorpusEntry]
    enrollments: Sequence[Enrollment]
    enrollment_indices: Integers  # (N,) into `enrollments`
    probe_indices: Integers  # (N,) into `entries`
    is_target: Mask  # (N,)

    def list_used_entry_indices(self) -> list[int]:
        """Return the sorted indices of the entries that are enrolled or are probes."""
        enrolled_indices = {index for enrollment in self.enrollments for index in enrollment.entry_indices}
        return sorted(enrolled_indices.union(np.unique(self.probe_indices).tolist()))

    def get_trial_speakers(self) -> Integers:
        """Return (2, N) integer speaker labels: of each trial's enrollment, and of its probe."""
        enrollment_speakers = self.get_enrollment_speakers()[self.enrollment_indices]
        return np.stack([enrollment_speakers, self._entry_speakers[self.probe_indices]])

    def get_enrollment_speakers(self) -> Integers:
        """Return the integer speaker label of each enrollment."""
        return self._entry_speakers[self._first_entry_indices]

    @cached_property
    def _first_entry_indices(self) -> Integers:
        return np.array([enrollment.entry_indices[0] for enrollment in self.enrollments])

    @cached_property
    def _entry_speakers(self) -> Integers:
        """If a `speaker_id` is missing, the speakers are the connected components of the target trials."""
        if all(entry.speaker_id for entry in self.entries):
            return np.unique([entry.speaker_id for entry in self.entries], return_inverse=True)[1]
        edges = self._first_entry_indices[self.enrollment_indices[self.is_target]], self.probe_indices[self.is_target]
        graph = coo_array((np.ones(len(edges[0])), edges), shape=(len(self.entries),) * 2)
        return csgraph.connected_components(graph, directed=False)[1]


def format_session_model_id(speaker_id: str, session_id: str) -> str:
    """Return the model id of a session in trial files. It is not unique: ("a", "b_c") and ("a_b", "c") share one."""
    return f"{speaker_id}_{session_id}"
