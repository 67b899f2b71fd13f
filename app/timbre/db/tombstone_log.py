"""An append-only copy of the tombstones table in the data directory, which outlives the database.

Each installation has one file. A line is the base64 of an encrypted JSON object: a tombstone and its row number.
"""

import base64
import json
import logging
import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from timbre.db.database import Database
from timbre.db.encryption import get_key_id
from timbre.db.repositories.installation import Installation, find_installation
from timbre.db.repositories.tombstones import Tombstone, decode_tombstone, encode_tombstone, list_tombstones
from timbre.files import write_file_atomically

_LOCK_TIMEOUT_SECONDS = 30
_MAX_LINE_BYTES = 8192
_HEADER = Tombstone(0.0, "log.create", "", "")  # distinguishes a log without tombstones from a truncated file

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LogContents:
    tombstones: list[Tombstone]
    is_intact: bool
    encryption_key_id: str | None  # of the first line


class TombstoneLog:
    def __init__(self, database: Database, data_directory: Path) -> None:
        self._database = database
        self._keyring = database.keyring
        self.directory = data_directory / "tombstones"

    def get_path(self, installation_id: str) -> Path:
        return self.directory / f"{installation_id}.log"

    def read_file(self, path: Path, installation_id: str) -> LogContents:
        """Skip the lines that cannot be decrypted."""
        lines = path.read_bytes().splitlines(keepends=True)
        entries = [entry for line in lines if (entry := self._decode_line(line, installation_id))]
        tombstones = [tombstone for _, tombstone in entries]
        is_intact = len(entries) == len(lines) and tombstones[:1] == [_HEADER]
        key_id = _read_key_id(lines[0]) if lines else None
        return LogContents([each for each in tombstones if each != _HEADER], is_intact, key_id)

    def sync_file(self, *, verify: bool = False) -> None:
        """Append the committed tombstones that the file lacks. With `verify`, check and repair all of its lines.

        A write error is logged, not raised: the tombstones are committed, and the next call appends them.
        """
        try:
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(self.directory / ".lock", timeout=_LOCK_TIMEOUT_SECONDS):
                if verify or not self._append_new_rows():
                    self._rewrite_file()
        except OSError as error:
            log.error("The tombstone log in %s is out of date, because it cannot be written: %s", self.directory, error)

    def _append_new_rows(self) -> bool:
        """Return False if the last line is not a row of the database, encrypted with the current key."""
        with self._database.begin_snapshot() as transaction:
            state = find_installation(transaction)
            if state is None or not (path := self.get_path(state.id)).exists():
                return False
            with path.open("rb") as file:
                file.seek(max(0, path.stat().st_size - _MAX_LINE_BYTES))
                last_line = (file.readlines() or [b""])[-1]
            entry = self._decode_line(last_line, state.id)
            if entry is None or _read_key_id(last_line) != state.encryption_key_id:
                return False
            last_number, last_tombstone = entry
            rows = list_tombstones(transaction, last_number)
        if last_number and rows.pop(last_number, None) != last_tombstone:
            return False
        if rows:
            with path.open("ab") as file:
                file.write(self._encode_lines(rows.items(), state))
                file.flush()
                os.fsync(file.fileno())
        return True

    def _rewrite_file(self) -> None:
        """Keep the tombstones that only the file has, and a copy of a file with unreadable lines."""
        with self._database.begin_snapshot() as transaction:
            state, rows = find_installation(transaction), list_tombstones(transaction)
        if state is None:
            return
        path, stored_tombstones = self.get_path(state.id), set(rows.values())
        entries = [(0, _HEADER)]
        if path.exists():
            contents = self.read_file(path, state.id)
            entries += [(0, each) for each in contents.tombstones if each not in stored_tombstones]
            if not contents.is_intact:
                copy_path = shutil.copy(path, path.with_suffix(f".{time.time_ns()}.damaged"))
                log.warning("Rebuilding %s, which has unreadable lines. The original is %s.", path, copy_path)
        with write_file_atomically(path, private=True) as temporary_path:
            temporary_path.write_bytes(self._encode_lines([*entries, *rows.items()], state))

    def _encode_lines(self, entries: Iterable[tuple[int, Tombstone]], state: Installation) -> bytes:
        associated_data = _build_associated_data(state.id)
        plaintexts = (json.dumps(encode_tombstone(*entry)).encode() for entry in entries)
        ciphertexts = (
            self._keyring.encrypt_bytes(state.encryption_key_id, each, associated_data) for each in plaintexts
        )
        return b"".join(base64.b64encode(each) + b"\n" for each in ciphertexts)

    def _decode_line(self, line: bytes, installation_id: str) -> tuple[int, Tombstone] | None:
        if line.endswith(b"\n"):
            with suppress(ValueError):  # invalid base64, or a DecryptionError
                plaintext = self._keyring.decrypt_bytes(base64.b64decode(line), _build_associated_data(installation_id))
                return decode_tombstone(json.loads(plaintext))
        return None


def _read_key_id(line: bytes) -> str | None:
    with suppress(ValueError):
        return get_key_id(base64.b64decode(line))
    return None


def _build_associated_data(installation_id: str) -> bytes:
    return f"tombstones/line/{installation_id}".encode()
