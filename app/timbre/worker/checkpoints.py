"""Copies completed stages to the database, so that a worker on another machine can resume from them.

Shards are not copied: they are large, and one pass over the audio recomputes them.
"""

from dataclasses import dataclass
from pathlib import Path

from timbre.files import write_file_atomically
from timbre.services.jobs.files import JobFileStore
from timbre.services.jobs.leases import Lease
from timbre.training.data.checkpoints import list_stage_checkpoints
from timbre.worker.reporting import JobReport

_MAX_CHECKPOINT_BYTES = 500_000_000


@dataclass(frozen=True)
class CheckpointReplicator:
    """A checkpoint's name is its path relative to the parent of `checkpoint_directory`."""

    job_files: JobFileStore
    lease: Lease
    report: JobReport
    checkpoint_directory: Path

    def download_checkpoints(self) -> None:
        for name in self.report.checkpoint_names:
            path = self.checkpoint_directory.parent / name
            if path.is_relative_to(self.checkpoint_directory) and not path.exists():
                with write_file_atomically(path, private=True) as temporary_path:
                    temporary_path.write_bytes(self.job_files.read_file(self.lease.job_id, name))

    def upload_checkpoints(self) -> None:
        """A checkpoint becomes available to other workers when the report that lists it is saved."""
        for path in list_stage_checkpoints(self.checkpoint_directory):
            name = path.relative_to(self.checkpoint_directory.parent).as_posix()
            if name not in self.report.checkpoint_names and path.stat().st_size <= _MAX_CHECKPOINT_BYTES:
                self.job_files.write_file(self.lease, name, path.read_bytes())
                self.report.checkpoint_names.append(name)
