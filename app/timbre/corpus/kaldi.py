"""Reads a Kaldi data directory: wav.scp, utt2spk, and optionally segments and spk2gender."""

from dataclasses import replace
from pathlib import Path

from timbre.corpus.entry import CorpusEntry, FileSource
from timbre.corpus.fields import parse_gender, parse_time, validate_segment
from timbre.corpus.paths import PathAllowlist, find_base_directory, normalize_separators, resolve_audio_path
from timbre.corpus.tables import TextFile
from timbre.errors import InvalidCorpus

_END_OF_RECORDING = ("-1", "-1.0")


def read_kaldi_directory(directory: Path, require_speakers: bool, allowlist: PathAllowlist) -> list[CorpusEntry]:
    """Entry ids are utterance ids."""

    def read_optional_file(file_name: str) -> TextFile:
        path = allowlist.validate_path(directory / file_name)
        return TextFile.from_path(path) if path.exists() else TextFile(path, [])

    sources = _parse_wav_scp(read_optional_file("wav.scp"), allowlist)
    entries = _parse_segments(read_optional_file("segments"), sources) or [
        CorpusEntry(source, recording_id) for recording_id, source in sources.items()
    ]
    speaker_ids = {key: value for key, (_, value) in _parse_key_values(read_optional_file("utt2spk")).items()}
    genders = {key: value for key, (_, value) in _parse_key_values(read_optional_file("spk2gender")).items()}
    labeled_entries = []
    for entry in entries:
        speaker_id = speaker_ids.get(entry.id, "")
        if require_speakers and not speaker_id:
            raise InvalidCorpus(f"{directory / 'utt2spk'} has no speaker for utterance {entry.id}.")
        labeled_entries.append(replace(entry, speaker_id=speaker_id, gender=parse_gender(genders.get(speaker_id, ""))))
    return labeled_entries


def _parse_key_values(file: TextFile) -> dict[str, tuple[int, str]]:
    """Map the first field of each line to the line number and the remaining text."""
    records: dict[str, tuple[int, str]] = {}
    for line_number, line in file.iterate_data_lines():
        key, *values = line.split(maxsplit=1)
        if not values:
            raise file.build_error(line_number, f"the id {key[:80]!r} has no value.")
        first_line_number, first_value = records.setdefault(key, (line_number, values[0]))
        if first_value != values[0]:
            raise file.build_error(line_number, f"{key} has a different value on line {first_line_number}.")
    return records


def _parse_wav_scp(file: TextFile, allowlist: PathAllowlist) -> dict[str, FileSource]:
    records = _parse_key_values(file)
    listed_paths = {key: normalize_separators(value.strip('"')) for key, (_, value) in records.items()}
    directory = file.path.parent
    candidates = [directory, Path(), *directory.absolute().parents[:2]]  # Kaldi recipes run two levels above data/train
    base_directory = find_base_directory(list(listed_paths.values()), candidates, allowlist)
    sources = {}
    for recording_id, listed_path in listed_paths.items():
        try:
            if listed_path.endswith("|"):
                raise ValueError("piped commands are not executed. List the audio file itself, in any format.")
            sources[recording_id] = FileSource(resolve_audio_path(listed_path, base_directory, allowlist))
        except ValueError as error:
            raise file.build_error(records[recording_id][0], str(error)) from None
    return sources


def _parse_segments(file: TextFile, sources: dict[str, FileSource]) -> list[CorpusEntry]:
    entries = []
    for utterance_id, (line_number, value) in _parse_key_values(file).items():
        try:
            entries.append(_parse_segment(utterance_id, value, sources))
        except ValueError as error:
            raise file.build_error(line_number, str(error)) from None
    return entries


def _parse_segment(utterance_id: str, value: str, sources: dict[str, FileSource]) -> CorpusEntry:
    recording_id, *fields = value.split()
    if recording_id not in sources:
        raise ValueError(f"wav.scp has no recording {recording_id[:80]!r}.")
    if len(fields) not in (2, 3) or not all(map(str.isdecimal, fields[2:])):
        raise ValueError("expected an utterance id, a recording id, start, end and an optional channel.")
    start = parse_time("start", fields[0])
    end = None if fields[1] in _END_OF_RECORDING else parse_time("end", fields[1])
    validate_segment(start, end)
    channel = int(fields[2]) if fields[2:] else None
    return CorpusEntry(
        sources[recording_id], utterance_id, session_id=recording_id, channel=channel, start=start, end=end
    )
