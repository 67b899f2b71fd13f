"""Whether this replica can serve requests that write."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from timbre.db.database import Database, SqliteDatabase
from timbre.db.errors import DatabaseUnavailable

_PROBE_BYTES = 1_000_000  # about one enrollment


@dataclass(frozen=True)
class ReadinessService:
    database: Database
    data_directory: Path

    def check_storage(self) -> None:
        """Raise DatabaseUnavailable unless the data directory and the directory of a SQLite database accept a write.

        Unlike the free byte count, a write also detects a quota, exhausted inodes and a read-only file system.
        """
        directories = {self.data_directory.resolve()}
        if isinstance(self.database, SqliteDatabase):
            directories.add(self.database.path.parent)
        for directory in directories:
            try:
                with tempfile.TemporaryFile(dir=directory) as file:
                    file.write(bytes(_PROBE_BYTES))
            except OSError as error:
                message = f"Cannot write {_PROBE_BYTES} bytes to {directory}: {error.strerror}"
                raise DatabaseUnavailable(message) from error
