"""A job's files, stored in the database as encrypted chunks so that any worker can read them."""

import io
import time
from dataclasses import dataclass
from typing import IO, Any, override

from timbre.db.database import Database
from timbre.db.repositories import job_chunks
from timbre.db.repositories.jobs import JobUpdate, Lease
from timbre.services.jobs.leases import LeaseLost, update_leased_job

CORPUS_FILE_NAME = "corpus"
CHUNK_BYTES = 2**20  # the size of every chunk except a file's last; part of the stored format

_DELETE_BATCH_SIZE = 8
_DELETE_INTERVAL_SECONDS = 0.02  # SQLite has one writer, and waiting writers poll for the lock


@dataclass(frozen=True)
class JobFileStore:
    database: Database

    def open_writer(self, lease: Lease, file_name: str) -> JobFileWriter:
        return JobFileWriter(self.database, lease, file_name)

    def open_reader(self, job_id: str, file_name: str) -> IO[bytes]:
        """Return a seekable file, empty if it does not exist. It holds no database connection between reads."""
        return io.BufferedReader(_JobFileReader(self.database, job_id, file_name))

    def read_file(self, job_id: str, file_name: str) -> bytes:
        with self.open_reader(job_id, file_name) as file:
            return file.read()

    def write_file(self, lease: Lease, file_name: str, content: bytes) -> None:
        writer = self.open_writer(lease, file_name)
        writer.write(content)
        writer.flush_remainder()

    def delete_files(self, job_id: str) -> None:
        """Delete in small batches, since on SQLite each transaction blocks verifications."""
        while True:
            with self.database.begin_transaction() as transaction:
                if job_chunks.delete_chunks(transaction, job_id, _DELETE_BATCH_SIZE) < _DELETE_BATCH_SIZE:
                    break
            time.sleep(_DELETE_INTERVAL_SECONDS)
        self.database.purge_deleted_data()


class JobFileWriter:
    """`write` only appends to a buffer, so it can run on the event loop. The flush methods block."""

    def __init__(self, database: Database, lease: Lease, file_name: str) -> None:
        self._database, self._lease, self._file_name = database, lease, file_name
        self._buffer = bytearray()
        self._chunk_count = 0
        self.size = 0

    def write(self, data: bytes | memoryview) -> None:
        self._buffer += data
        self.size += len(data)

    @property
    def has_full_chunk(self) -> bool:
        return len(self._buffer) >= CHUNK_BYTES

    def flush_chunks(self, lease_seconds: float) -> None:
        """Store the full chunks, and renew the lease for `lease_seconds`."""
        while self.has_full_chunk:
            self._save_chunk({"leased_until": time.time() + lease_seconds})

    def flush_remainder(self) -> None:
        """Store the whole buffer, which completes the file."""
        while self._buffer:
            self._save_chunk({})

    def _save_chunk(self, job_update: JobUpdate) -> None:
        content = bytes(self._buffer[:CHUNK_BYTES])
        with self._database.begin_write_transaction() as transaction:
            update_leased_job(transaction, self._lease, **job_update)
            job_chunks.save_chunk(transaction, self._lease.job_id, self._file_name, self._chunk_count, content)
        del self._buffer[:CHUNK_BYTES]
        self._chunk_count += 1


class _JobFileReader(io.RawIOBase):
    def __init__(self, database: Database, job_id: str, file_name: str) -> None:
        self._database, self._job_id, self._file_name = database, job_id, file_name
        self._position = 0
        self._cached_index, self._cached_chunk = -1, b""
        with database.open_connection() as transaction:
            last_index = job_chunks.find_last_chunk_index(transaction, job_id, file_name)
        self._size = 0 if last_index is None else last_index * CHUNK_BYTES + len(self._load_chunk(last_index))

    @override
    def readable(self) -> bool:
        return True

    @override
    def seekable(self) -> bool:
        return True

    @override
    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = (0, self._position, self._size)[whence] + offset
        if position < 0:
            raise OSError(f"cannot seek to the negative position {position}")
        self._position = position
        return position

    @override
    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        chunk_index, offset = divmod(self._position, CHUNK_BYTES)
        data = self._load_chunk(chunk_index)[offset : offset + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _load_chunk(self, chunk_index: int) -> bytes:
        if chunk_index != self._cached_index:
            with self._database.open_connection() as transaction:
                chunk = job_chunks.load_chunk(transaction, self._job_id, self._file_name, chunk_index)
            if chunk is None:  # the job was cancelled, which deletes its files
                raise LeaseLost
            self._cached_index, self._cached_chunk = chunk_index, chunk
        return self._cached_chunk
