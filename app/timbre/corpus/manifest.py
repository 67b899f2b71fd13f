"""Reads a manifest: TSV, CSV or JSON Lines with one row per recording, or one path per line."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from timbre.audio import MAX_SECONDS
from timbre.corpus.entry import CorpusEntry, FileSource
from timbre.corpus.fields import normalize_label, parse_channel, parse_gender, parse_time, validate_segment
from timbre.corpus.paths import (
    AUDIO_DIRECTORY_NAMES,
    PathAllowlist,
    find_base_directory,
    has_audio_suffix,
    normalize_separators,
    resolve_audio_path,
)
from timbre.corpus.tables import ColumnAliases, Row, TextFile


def _build_time_aliases(names: str, units: str) -> tuple[str, ...]:
    return tuple(name + unit for name in names.split() for unit in units.split())


_START_NAMES, _END_NAMES = "start starttime begin begintime onset", "end endtime"
_SECOND_UNITS, _MILLISECOND_UNITS = "s sec secs seconds", "ms msec millis milliseconds"
_COLUMNS: ColumnAliases = {
    "path": ("filepath", "audiopath", "audiofilepath", "wavpath", "file", "filename", "audiofile", "audio", "wav"),
    "speaker": ("speakerid", "speakername", "spk", "spkid", "clientid"),
    "session": ("sessionid",),
    "gender": ("sex",),
    "domain": (),
    "role": (),
    "channel": (),
    "start": (*_START_NAMES.split(), *_build_time_aliases(_START_NAMES, _SECOND_UNITS)),
    "end": (*_END_NAMES.split(), *_build_time_aliases(_END_NAMES, _SECOND_UNITS)),
    "stop": ("stoptime", *_build_time_aliases("stop", _SECOND_UNITS)),
    "offset": _build_time_aliases("offset", _SECOND_UNITS),
    "duration": _build_time_aliases("duration", _SECOND_UNITS),
    "start_ms": _build_time_aliases(f"{_START_NAMES} offset", _MILLISECOND_UNITS),
    "end_ms": _build_time_aliases(f"{_END_NAMES} stop", _MILLISECOND_UNITS),
    "duration_ms": _build_time_aliases("duration", _MILLISECOND_UNITS),
    "start_index": _build_time_aliases(f"{_START_NAMES} offset", "sample samples frame frames index idx"),
    "consent": ("consentid", "consentref", "consentreference"),
}
# In other manifests, `label` is as likely to be an emotion, a word or a spoofing class.
_NEMO_COLUMNS: ColumnAliases = {**_COLUMNS, "speaker": (*_COLUMNS["speaker"], "label")}
_ROLES = {
    **dict.fromkeys(("enrol", "enroll", "enrolment", "enrollment", "train"), "enroll"),
    **dict.fromkeys(("probe", "test", "verify"), "probe"),
}
_NULL_SPEAKER_VALUES = {"n/a", "#n/a", "null", "\\n", "-"}  # "Na", "Nan" and "None" can be personal names
_NULL_VALUES = {*_NULL_SPEAKER_VALUES, "na", "nan", "none"}


def read_manifest(path: Path, require_speakers: bool, allowlist: PathAllowlist) -> list[CorpusEntry]:
    """Duplicate rows produce one entry."""
    file = TextFile.from_path(path)
    is_nemo_manifest = re.search(r'"audio_filepath"\s*:', file.get_first_data_line())
    required_columns = ["path", "speaker"] if require_speakers else ["path"]
    table = file.parse_table(_NEMO_COLUMNS if is_nemo_manifest else _COLUMNS, required_columns)
    rows = list(table or _parse_path_list(file, require_speakers))
    directory = path.parent
    candidates = [directory, Path(), *(directory / name for name in AUDIO_DIRECTORY_NAMES), directory.absolute().parent]
    base_directory = find_base_directory([normalize_separators(cells[0]) for _, cells in rows], candidates, allowlist)
    line_numbers: dict[CorpusEntry, int] = {}
    consents: dict[str, str] = {}  # by entry id, so that a duplicate row can leave the column empty
    for line_number, cells in rows:
        row = dict(zip(_COLUMNS, cells, strict=False))
        try:
            entry = _build_entry(row, base_directory, allowlist)
        except ValueError as error:
            raise file.build_error(line_number, str(error)) from None
        if require_speakers and not entry.speaker_id:
            raise file.build_error(line_number, f"{entry.id} has no speaker.")
        consent = row.get("consent", "")
        if consent and consent.casefold() not in _NULL_VALUES and consents.setdefault(entry.id, consent) != consent:
            raise file.build_error(line_number, f"{entry.id} has consent {consents[entry.id]!r} on an earlier line.")
        line_numbers.setdefault(entry, line_number)
    _validate_labels(file, line_numbers)
    _validate_time_unit(file, line_numbers)
    return [replace(entry, consent=consents[entry.id]) if entry.id in consents else entry for entry in line_numbers]


def _parse_path_list(file: TextFile, require_speakers: bool) -> Iterator[Row]:
    for line_number, line in file.iterate_data_lines():
        if require_speakers or "\t" in line or not has_audio_suffix(line.strip('"')):
            columns = "'path' and 'speaker' columns" if require_speakers else "a 'path' column"
            raise file.build_error(line_number, f"expected a header with {columns}, not {line[:80]!r}.")
        yield line_number, [line.strip('"')]


def _build_entry(row: Mapping[str, str], base_directory: Path, allowlist: PathAllowlist) -> CorpusEntry:
    listed_path, speaker_id = normalize_separators(row["path"]), row.get("speaker", "")
    if not listed_path:
        raise ValueError("the path is empty.")
    values = {name: cell for name, cell in row.items() if cell and cell.casefold() not in _NULL_VALUES}
    channel = parse_channel(values.get("channel", ""))
    start, end = _parse_segment(values)
    entry_id = listed_path if channel is None else f"{listed_path}#channel={channel}"
    if start or end:
        entry_id += f"#t={start or 0:.10g}" + (f",{end:.10g}" if end else "")
    role = values.get("role", "")
    return CorpusEntry(
        source=FileSource(resolve_audio_path(listed_path, base_directory, allowlist)),
        id=entry_id,
        speaker_id="" if speaker_id.casefold() in _NULL_SPEAKER_VALUES else normalize_label(speaker_id),
        session_id=normalize_label(values.get("session", "")),
        gender=parse_gender(values.get("gender", "")),
        domain=normalize_label(values.get("domain", "")).casefold(),
        role=_ROLES.get(role.casefold(), role),
        channel=channel,
        start=start,
        end=end,
    )


def _parse_segment(values: Mapping[str, str]) -> tuple[float | None, float | None]:
    """Return start and end in seconds. A duration without a start describes the whole file, and is ignored."""

    def parse_first_column(*column_names: str) -> float | None:
        for name in column_names:
            if (time := parse_time(name, values.get(name, ""))) is not None:
                return time / 1000 if name.endswith("_ms") else time
        return None

    start = parse_first_column("start", "offset", "start_ms")
    end = parse_first_column("end", "stop", "end_ms")
    if start is None and parse_first_column("start_index"):
        raise ValueError("the segment is given in samples or frames. Give 'start' and 'end' columns in seconds.")
    if not start and "end" not in values and (end or 0) > MAX_SECONDS:
        end = None  # SpeechBrain lists a whole file as start 0 and stop equal to its sample count
    elif end is None and "start" in values and "offset" in values:
        end = parse_first_column("offset")  # the counterpart of `onset`
    elif end is None and start is not None and (duration := parse_first_column("duration", "duration_ms")):
        end = start + duration
    validate_segment(start, end)
    return start, end


def _validate_labels(file: TextFile, line_numbers: Mapping[CorpusEntry, int]) -> None:
    """Reject label errors that would split a speaker in two or omit a recording from an enrollment."""
    has_roles = any(entry.role in _ROLES for entry in line_numbers)  # otherwise the column has another meaning
    entries_by_segment: dict[object, CorpusEntry] = {}
    entries_by_speaker: dict[str, CorpusEntry] = {}
    for entry, line_number in line_numbers.items():
        same_segment = entries_by_segment.setdefault((entry.source, entry.channel, entry.start or 0, entry.end), entry)
        same_speaker = entries_by_speaker.setdefault(entry.speaker_id.casefold(), entry)
        if same_segment.speaker_id != entry.speaker_id:
            message = (
                f"{entry.id} has speaker '{entry.speaker_id}' here "
                f"and '{same_segment.speaker_id}' on line {line_numbers[same_segment]}."
            )
        elif same_speaker.speaker_id != entry.speaker_id:
            message = (
                f"speaker '{entry.speaker_id}' differs only in letter case from '{same_speaker.speaker_id}' "
                f"on line {line_numbers[same_speaker]}. Use identical or distinct ids."
            )
        elif has_roles and entry.role and entry.role not in _ROLES:
            message = f"the role must be enroll or probe, not {entry.role[:40]!r}."
        else:
            continue
        raise file.build_error(line_number, message)


def _validate_time_unit(file: TextFile, line_numbers: Mapping[CorpusEntry, int]) -> None:
    """Reject times that cannot be seconds, because most segments would exceed the decoder's duration limit."""
    durations = {entry: entry.end - entry.start for entry in line_numbers if entry.start and entry.end}
    overlong_entries = [entry for entry, duration in durations.items() if duration > MAX_SECONDS]
    if 2 * len(overlong_entries) > len(durations):
        entry = overlong_entries[0]
        raise file.build_error(
            line_numbers[entry],
            f"the segment from {entry.start:.10g} to {entry.end:.10g} is longer than {MAX_SECONDS} s. "
            "If start and end (or stop) count samples or milliseconds, convert them to seconds.",
        )
