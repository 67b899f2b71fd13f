"""Each job's local directory. Its lock is held until every process of the job has exited, even after SIGKILL."""

import fcntl
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO


@dataclass(frozen=True)
class JobDirectories:
    """Each `try_lock` method returns None if another process holds the lock. Closing the file releases it."""

    data_directory: Path

    def get_scratch_directory(self, job_id: str) -> Path:
        return self._ensure_root_directory() / job_id / "scratch"

    def list_job_ids(self) -> list[str]:
        return [path.name for path in self._ensure_root_directory().iterdir() if path.is_dir()]

    def delete_job_directory(self, job_id: str) -> None:
        shutil.rmtree(self._ensure_root_directory() / job_id, ignore_errors=True)

    def try_lock_job(self, job_id: str) -> IO[str] | None:
        """The file contains the token of the last lease acquired on this machine."""
        with suppress(FileNotFoundError):  # another worker is deleting the directory
            return _try_lock_file(self._ensure_root_directory() / job_id / "lease")
        return None

    def try_lock_supervisor(self) -> IO[str] | None:
        return _try_lock_file(self._ensure_root_directory() / "serve.lock")

    def _ensure_root_directory(self) -> Path:
        self.data_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        root_directory = self.data_directory / "jobs"
        root_directory.mkdir(mode=0o700, exist_ok=True)
        return root_directory


def _try_lock_file(path: Path) -> IO[str] | None:
    path.parent.mkdir(exist_ok=True)
    file = path.open("a+")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file
