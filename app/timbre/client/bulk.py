"""Bulk enrollment. A request's idempotency key is derived from its audio, so a second run adds only new recordings."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from timbre.client.clients import Client
from timbre.client.errors import ApiError, NotFoundError
from timbre.client.request import AudioOptions
from timbre.errors import InvalidRequest
from timbre.results import Speaker

_MAX_FILE_COUNT = 32  # per request
_MAX_REQUEST_BYTES = 120_000_000
_RECORDING_ERROR_STATUSES = (409, 413, 422)


@dataclass(frozen=True)
class RecordingGroup:
    """Files of one speaker that share their decoding options and consent reference."""

    paths: Sequence[Path]
    options: AudioOptions
    consent: str | None


@dataclass(frozen=True)
class RecordingFailure:
    speaker_id: str
    path: Path
    code: str
    message: str


@dataclass
class EnrollmentOutcome:
    speaker_id: str
    status: Literal["enrolled", "enrolling", "refused", "skipped"] = "refused"
    speech_seconds_needed: float = 0.0
    failures: list[RecordingFailure] = field(default_factory=list)

    def add_failures(self, paths: Iterable[Path], code: str, message: str) -> None:
        self.failures += [RecordingFailure(self.speaker_id, path, code, message) for path in paths]


@dataclass(frozen=True)
class BulkEnrollment:
    client: Client
    skip_enrolled: bool = False

    def enroll_speakers(
        self, groups_by_speaker: Mapping[str, Sequence[RecordingGroup]], thread_count: int
    ) -> Iterator[EnrollmentOutcome]:
        """Yield outcomes in input order. An error that affects every speaker, such as an invalid key, is raised."""
        executor = ThreadPoolExecutor(thread_count)
        try:
            yield from executor.map(self._enroll_speaker, groups_by_speaker, groups_by_speaker.values())
        finally:
            executor.shutdown(cancel_futures=True)

    def _enroll_speaker(self, speaker_id: str, groups: Sequence[RecordingGroup]) -> EnrollmentOutcome:
        outcome = EnrollmentOutcome(speaker_id)
        try:
            if self.skip_enrolled and (speaker := self._find_speaker(speaker_id)) and speaker.status == "enrolled":
                return EnrollmentOutcome(speaker_id, "skipped")
            for group in groups:
                for batch in _split_batches(_compute_digests(group.paths, outcome)):
                    self._enroll_batch(outcome, group, batch)
            if speaker := self._find_speaker(speaker_id):
                outcome.status, outcome.speech_seconds_needed = speaker.status, speaker.speech_seconds_needed
        except InvalidRequest as error:  # an invalid speaker id
            outcome.add_failures([path for group in groups for path in group.paths], error.code, str(error))
        return outcome

    def _enroll_batch(self, outcome: EnrollmentOutcome, group: RecordingGroup, digests: dict[Path, str]) -> None:
        """Send the files together, so that the consistency check covers them. Retry without each file that fails."""
        while paths := list(digests):
            idempotency_key = compute_idempotency_key(digests.values(), group.options)
            try:
                self.client.enroll_speaker(
                    outcome.speaker_id, *paths, consent=group.consent, idempotency_key=idempotency_key, **group.options
                )
                return
            except ApiError as error:
                if error.status not in _RECORDING_ERROR_STATUSES and error.code != "encryption_key":
                    raise
                failed_paths = paths if error.file_index is None else [paths[error.file_index]]
                if error.code != "duplicate_recording":  # already stored, so not a failure
                    outcome.add_failures(failed_paths, error.code, error.file_detail or str(error))
                digests = {path: digest for path, digest in digests.items() if path not in failed_paths}

    def _find_speaker(self, speaker_id: str) -> Speaker | None:
        try:
            return self.client.get_speaker(speaker_id)
        except NotFoundError as error:
            if error.code != "speaker_not_found":
                raise
            return None


def compute_idempotency_key(file_digests: Iterable[str], options: AudioOptions) -> str:
    """The service stores these keys, so the hashed text must not change between versions."""
    fields = [f"'{digest}'" for digest in file_digests]
    fields += [str(options.get("channel")), str(options.get("start")), str(options.get("end"))]
    return hashlib.sha256(f"({', '.join(fields)})".encode()).hexdigest()


def _compute_digests(paths: Sequence[Path], outcome: EnrollmentOutcome) -> dict[Path, str]:
    """Return the SHA-256 of each file that can be uploaded. Add the other files to `outcome` as failures."""
    digests = {}
    for path in paths:
        try:
            if path.stat().st_size > _MAX_REQUEST_BYTES:
                message = f"The file is over {_MAX_REQUEST_BYTES / 1e6:g} MB. Compress it."
                outcome.add_failures([path], "upload_too_large", message)
                continue
            with path.open("rb") as file:
                digests[path] = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            outcome.add_failures([path], "unreadable_audio", f"The file cannot be read: {error.strerror}.")
    return digests


def _split_batches(digests: dict[Path, str]) -> Iterator[dict[Path, str]]:
    batch: dict[Path, str] = {}
    remaining_bytes = _MAX_REQUEST_BYTES
    for path, digest in digests.items():
        byte_count = path.stat().st_size
        if byte_count > remaining_bytes or len(batch) == _MAX_FILE_COUNT:
            yield batch
            batch, remaining_bytes = {}, _MAX_REQUEST_BYTES
        batch[path] = digest
        remaining_bytes -= byte_count
    yield batch
