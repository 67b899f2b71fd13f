"""Builds a training job's corpus entries. Uploaded and enrolled audio is decrypted on each read, never to disk."""

from collections.abc import Callable, Hashable
from contextlib import chdir
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import override

from timbre.corpus import CorpusEntry, PathAllowlist, read_corpus
from timbre.corpus.manifest import read_manifest
from timbre.errors import AudioError, InvalidCorpus, TimbreError
from timbre.services.jobs.corpus_archives import open_archive
from timbre.services.jobs.files import CORPUS_FILE_NAME, JobFileStore
from timbre.services.jobs.queue import Job
from timbre.services.jobs.training import TrainingJobService, TrainingRequest
from timbre.settings import Settings
from timbre.training.progress import ProgressReporter
from timbre.worker.archive_index import index_archive

_SESSION_SECONDS = 3600
_CACHED_MEMBER_COUNT = 2  # consecutive entries are often segments of one long recording


class FatalSourceError(Exception):
    """Wraps a database error. Training would handle a TimbreError by skipping one recording."""

    def __init__(self, error: TimbreError) -> None:
        super().__init__(error)
        self.error = error


@dataclass(frozen=True, slots=True)
class _DatabaseSource[Key: Hashable]:
    key: Key
    load_audio: Callable[[Key], bytes] = field(repr=False, compare=False)

    def read_audio(self) -> bytes:
        try:
            return self.load_audio(self.key)
        except AudioError:
            raise
        except TimbreError as error:
            raise FatalSourceError(error) from None


class _UploadedManifestPath(Path):
    """Supplies `content` to the manifest reader, which would otherwise need it in a file."""

    content: bytes

    @override
    def read_bytes(self) -> bytes:
        return self.content


@dataclass(frozen=True)
class CorpusLoader:
    training_jobs: TrainingJobService
    job_files: JobFileStore
    settings: Settings

    def load_entries(self, job: Job, scratch_directory: Path, progress: ProgressReporter) -> list[CorpusEntry]:
        request = TrainingRequest.from_json(job.request)
        if request.source == "zip":
            return self._load_archive_entries(job, scratch_directory, progress)
        if request.source == "tenants":
            return self._load_enrolled_entries(job, request)
        root = self.settings.corpus_dir and self.settings.corpus_dir.absolute()
        if root is None or not root.is_dir():
            raise InvalidCorpus("The worker has no corpus directory. Set its TIMBRE_CORPUS_DIR to an existing one.")
        with chdir(root):  # the corpus readers also resolve relative paths against the working directory
            if request.source == "path":
                entries = read_corpus(root / request.path, require_speakers=True, root=root)
            else:
                entries = self._read_uploaded_manifest(job, root)
            return [entry.make_path_absolute() for entry in entries]

    def _load_archive_entries(self, job: Job, scratch_directory: Path, progress: ProgressReporter) -> list[CorpusEntry]:
        with open_archive(self.job_files.open_reader(job.id, CORPUS_FILE_NAME), self.settings) as archive:
            progress.start_stage("unpacking", len(archive.members))
            for member_path in archive.members:
                archive.verify_checksum(member_path)
                progress.advance_stage()
        read_member = lru_cache(_CACHED_MEMBER_COUNT)(archive.read_member)
        return [
            replace(entry, source=_DatabaseSource(member_path, read_member))
            for entry, member_path in index_archive(archive, scratch_directory, progress)
        ]

    def _read_uploaded_manifest(self, job: Job, root: Path) -> list[CorpusEntry]:
        path = _UploadedManifestPath("manifest")
        path.content = self.job_files.read_file(job.id, CORPUS_FILE_NAME)
        remedy = "'corpus' must be a zip file, or a manifest of files that exist in TIMBRE_CORPUS_DIR."
        try:
            entries = read_manifest(path, True, PathAllowlist(root))
        except InvalidCorpus as error:
            raise InvalidCorpus(f"{error} {remedy}") from None
        if all(entry.is_missing for entry in entries):
            raise InvalidCorpus(f"The manifest lists no existing file. {remedy}")
        return entries

    def _load_enrolled_entries(self, job: Job, request: TrainingRequest) -> list[CorpusEntry]:
        """Entries are labeled with row ids, so that no notice contains a speaker id."""
        recordings = self.training_jobs.list_retained_recordings(request.tenant_ids, job.created_at)
        if not recordings:
            raise InvalidCorpus("The selected tenants have no recordings with retained audio.")
        return [
            CorpusEntry(
                _DatabaseSource(recording, self.training_jobs.load_retained_audio),
                recording.id,
                speaker_id=str(recording.speaker.row_id),
                session_id=str(int(recording.created_at // _SESSION_SECONDS)),
            )
            for recording in recordings
        ]
