"""Resolves the probe ids and model ids of a trial file to corpus entries."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from timbre.corpus import CorpusEntry
from timbre.corpus.fields import normalize_label
from timbre.corpus.paths import normalize_separators
from timbre.evaluation.trials import Enrollment, format_session_model_id

type GroupKey = tuple[str] | tuple[str, str]  # (speaker_id,) or (speaker_id, session_id)


class EntryIndex:
    """An unknown or ambiguous id raises ValueError with a message for the user."""

    def __init__(self, entries: Sequence[CorpusEntry]) -> None:
        self._entries = entries
        self._indices_by_id = {entry.id: index for index, entry in enumerate(entries)}

    def find_entry(self, entry_id: str) -> int:
        """Return the index of the entry with this id, or else of the only entry whose id ends with this path."""
        if entry_id in self._indices_by_id:
            return self._indices_by_id[entry_id]
        indices = self._indices_by_suffix.get(_normalize_path(entry_id), [])
        if not indices:
            raise ValueError(f"the corpus has no entry with the id {entry_id[:200]!r}.")
        if len(indices) > 1:
            first_id, second_id = (self._entries[index].id for index in indices[:2])
            raise ValueError(f"{entry_id!r} is ambiguous: it matches {first_id} and {second_id}.")
        return indices[0]

    def find_enrollment(self, model_id: str, probe_indices: set[int]) -> Enrollment:
        """Resolve a recording, a speaker or a session. A group enrolls its `enroll` entries, or else its non-probes."""
        groups = self._groups_by_model_id.get(normalize_label(model_id), {})
        matches = {tuple(indices): _describe_group(key) for key, indices in groups.items()}
        if model_id in self._indices_by_id:
            matches[(self._indices_by_id[model_id],)] = f"recording {model_id!r}"
        if len(matches) > 1:
            raise ValueError(f"{model_id!r} is ambiguous: it matches {' and '.join(matches.values())}. Rename one.")
        if not groups or model_id in self._indices_by_id:
            return Enrollment(model_id, (self.find_entry(model_id),))
        (group,) = matches
        entry_indices = [index for index in group if self._entries[index].role == "enroll"] or [
            index for index in group if index not in probe_indices and self._entries[index].role != "probe"
        ]
        if not entry_indices:
            raise ValueError(f"every recording of {model_id!r} is a probe. Mark some as 'enroll' in a 'role' column.")
        return Enrollment(model_id, tuple(entry_indices))

    @cached_property
    def _groups_by_model_id(self) -> dict[str, dict[GroupKey, list[int]]]:
        groups: dict[str, dict[GroupKey, list[int]]] = defaultdict(lambda: defaultdict(list))
        for index, entry in enumerate(self._entries):
            if entry.speaker_id:
                session_key = entry.speaker_id, entry.session_id
                for model_id, key in (
                    (entry.speaker_id, (entry.speaker_id,)),
                    (format_session_model_id(*session_key), session_key),
                ):
                    groups[normalize_label(model_id)][key].append(index)
        return groups

    @cached_property
    def _indices_by_suffix(self) -> dict[str, list[int]]:
        """Indexed by each trailing sequence of path components, with and without the file extension."""
        indices = defaultdict(list)
        for entry_id, index in self._indices_by_id.items():
            parts = _normalize_path(entry_id).split("/")
            suffixes = ["/".join(parts[start:]) for start in range(len(parts))]
            for suffix in {*suffixes, *(posixpath.splitext(suffix)[0] for suffix in suffixes)}:
                indices[suffix].append(index)
        return indices


def _describe_group(key: GroupKey) -> str:
    return f"session {key[1]!r} of speaker {key[0]!r}" if len(key) == 2 else f"speaker {key[0]!r}"


def _normalize_path(path: str) -> str:
    return posixpath.normpath(normalize_separators(unicodedata.normalize("NFC", path)))
