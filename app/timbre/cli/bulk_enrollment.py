"""The corpus form of `timbre enroll`: groups the recordings, enrolls them and prints the report."""

import json
from collections import Counter, defaultdict
from pathlib import Path

import click
from tqdm import tqdm

from timbre.cli.clients import format_missing_speech
from timbre.client import ApiError, AudioOptions, Client
from timbre.client.bulk import BulkEnrollment, EnrollmentOutcome, RecordingGroup
from timbre.corpus import read_corpus
from timbre.errors import TimbreError


class RetryTimeout(TimbreError):
    code = "retry_timeout"


def group_recordings(
    corpus_path: Path, default_options: AudioOptions, default_consent: str | None
) -> dict[str, list[RecordingGroup]]:
    """Group each speaker's files by decoding options and consent. An entry's own values override the defaults."""
    paths_by_group = defaultdict(list)
    for entry in read_corpus(corpus_path, require_speakers=True):
        assert entry.path is not None
        channel = default_options.get("channel") if entry.channel is None else entry.channel
        start = default_options.get("start") if entry.start is None else entry.start
        end = default_options.get("end") if entry.end is None else entry.end
        paths_by_group[entry.speaker_id, channel, start, end, entry.consent or default_consent].append(entry.path)
    groups_by_speaker = defaultdict(list)
    for (speaker_id, channel, start, end, consent), paths in paths_by_group.items():
        options = default_options | {"channel": channel, "start": start, "end": end}
        groups_by_speaker[speaker_id].append(RecordingGroup(paths, options, consent))
    return groups_by_speaker


def enroll_corpus(
    client: Client, groups_by_speaker: dict[str, list[RecordingGroup]], thread_count: int, skip_enrolled: bool
) -> list[EnrollmentOutcome]:
    outcomes = BulkEnrollment(client, skip_enrolled).enroll_speakers(groups_by_speaker, thread_count)
    try:
        return list(tqdm(outcomes, total=len(groups_by_speaker), unit=" speakers", disable=None))
    except ApiError as error:
        if error.status not in (429, 503):
            raise
        raise RetryTimeout(
            f"A request could not succeed within the retry timeout of {client.retry_timeout_seconds:g} s: "
            f"{error} Run the command again to resume, or raise --retry-timeout."
        ) from None


def print_report(outcomes: list[EnrollmentOutcome], as_json: bool) -> None:
    counts = Counter(outcome.status for outcome in outcomes)
    totals = {status: counts[status] for status in ("enrolled", "enrolling", "refused", "skipped")}
    failures = [
        {"speaker": failure.speaker_id, "file": str(failure.path), "code": failure.code, "detail": failure.message}
        for outcome in outcomes
        for failure in outcome.failures
    ]
    missing_seconds = {
        outcome.speaker_id: outcome.speech_seconds_needed for outcome in outcomes if outcome.status == "enrolling"
    }
    if as_json:
        click.echo(json.dumps(totals | {"speech_seconds_needed": missing_seconds, "refusals": failures}))
        return
    for failure in failures:
        click.echo("\t".join(text if text.isprintable() else ascii(text) for text in failure.values()))
    for speaker_id, seconds in missing_seconds.items():
        click.echo(f"{speaker_id}\t{format_missing_speech(seconds)}")
    summary = ", ".join(f"{count} {status}" for status, count in totals.items() if count)
    click.echo(f"{len(outcomes)} speaker(s): {summary}. {len(failures)} recording(s) refused.")
