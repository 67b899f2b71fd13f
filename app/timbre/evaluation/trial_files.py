"""Reads trial files: a table with a header; Kaldi's "model probe label"; VoxCeleb's "label model probe"."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from timbre.core.arrays import Integers
from timbre.corpus import CorpusEntry
from timbre.corpus.tables import Row, TextFile, split_cells
from timbre.errors import InvalidCorpus
from timbre.evaluation.entry_index import EntryIndex
from timbre.evaluation.trials import TrialList

_COLUMNS = {
    "probe": ("test", "probeid", "testid", "segment", "segmentid", "utterance", "path2", "file2"),
    "model": ("enrol", "enroll", "enrolment", "enrollment", "modelid", "enrollid", "speaker", "path1", "file1"),
    "label": ("target", "istarget", "targettype", "key", "same"),
}
_LABELS = {
    **dict.fromkeys(("target", "tgt", "1", "1.0", "true", "yes", "same", "genuine"), True),
    **dict.fromkeys(("nontarget", "non-target", "non_target", "non target", "imp", "impostor"), False),
    **dict.fromkeys(("0", "0.0", "false", "no", "different"), False),
}


def read_trial_list(path: Path | str, entries: Sequence[CorpusEntry]) -> TrialList:
    """Read a trial file. Raise InvalidCorpus unless each id in it has exactly one meaning among `entries`."""
    file = TextFile.from_path(Path(path))
    # Each column is dictionary-encoded, so that a distinct value is resolved only once.
    probe_ids: dict[str, int] = {}
    model_ids: dict[str, int] = {}
    labels: dict[str, int] = {}
    encoded_rows: list[int] = []
    for line_number, (probe_id, model_id, label) in file.parse_table(_COLUMNS, list(_COLUMNS)) or _parse_lines(file):
        encoded_rows += (
            line_number,
            probe_ids.setdefault(probe_id, len(probe_ids)),
            model_ids.setdefault(model_id, len(model_ids)),
            labels.setdefault(label, len(labels)),
        )
    line_numbers, probe_codes, model_codes, label_codes = np.array(encoded_rows, int).reshape(-1, 4).T.copy()

    def resolve_column[T](values: Iterable[str], codes: Integers, resolve_value: Callable[[str], T]) -> list[T]:
        results = []
        for code, value in enumerate(values):
            try:
                results.append(resolve_value(value))
            except ValueError as error:
                raise file.build_error(line_numbers[np.argmax(codes == code)], str(error)) from None
        return results

    is_target = np.array(resolve_column(labels, label_codes, _parse_label), bool)[label_codes]
    if is_target.all() or not is_target.any():
        raise InvalidCorpus(f"{path} needs both target and non-target trials.")
    entry_index = EntryIndex(entries)
    probe_indices = resolve_column(probe_ids, probe_codes, entry_index.find_entry)
    find_enrollment = partial(entry_index.find_enrollment, probe_indices=set(probe_indices))
    enrollments = resolve_column(model_ids, model_codes, find_enrollment)
    trial_list = TrialList(entries, enrollments, model_codes, np.array(probe_indices)[probe_codes], is_target)
    _validate_duplicate_trials(trial_list, file, line_numbers)
    return trial_list


def _parse_label(label: str) -> bool:
    if label.casefold() not in _LABELS:
        raise ValueError(f"the label must be target or nontarget (or 1 or 0), not {label[:40]!r}.")
    return _LABELS[label.casefold()]


def _parse_lines(file: TextFile) -> Iterator[Row]:
    """Parse a list without a header. Its first row determines the delimiter and the position of the label."""
    first_line = file.get_first_data_line()
    delimiter = next((candidate for candidate in "\t;," if first_line.count(candidate) >= 2), " ")
    is_label_first = None
    for line_number, line in file.iterate_data_lines():
        if delimiter == " " and '"' not in line:
            cells = line.split()
        else:
            cells = [cell.strip() for cell in split_cells(line, delimiter) if cell.strip()]
        if len(cells) == 3:
            if is_label_first is None:
                is_label_first = cells[2].casefold() not in _LABELS and cells[0].casefold() in _LABELS
            yield line_number, (cells[2], cells[1], cells[0]) if is_label_first else (cells[1], cells[0], cells[2])
        elif cells:
            raise file.build_error(line_number, f"expected a model, a probe and a label, not {line[:80]!r}.")


def _validate_duplicate_trials(trial_list: TrialList, file: TextFile, line_numbers: Integers) -> None:
    """Raise InvalidCorpus if one pair of model and probe is listed as both target and non-target."""
    pair_keys = trial_list.enrollment_indices * len(trial_list.entries) + trial_list.probe_indices
    is_conflicting = np.isin(pair_keys, pair_keys[trial_list.is_target]) & ~trial_list.is_target
    if is_conflicting.any():
        nontarget_index = is_conflicting.argmax()
        target_index = ((pair_keys == pair_keys[nontarget_index]) & trial_list.is_target).argmax()
        message = f"this non-target trial is a target trial on line {line_numbers[target_index]}."
        raise file.build_error(line_numbers[nontarget_index], message)
