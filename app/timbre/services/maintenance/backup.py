"""Copies a snapshot of the database to a backup file."""

import time
from dataclasses import dataclass
from pathlib import Path

from timbre.db.backup_file import copy_tables, create_backup_file
from timbre.db.database import Database, SqliteDatabase
from timbre.db.repositories import speakers, tombstones
from timbre.db.repositories.tombstones import Tombstone
from timbre.db.tombstone_log import TombstoneLog
from timbre.services.access.caller import COMMAND_LINE
from timbre.services.audit import record_action
from timbre.services.errors import Conflict

# A database or tombstone log that lacks a backup's marker is older than that backup.
BACKUP_MARKER = "backup"


@dataclass(frozen=True)
class BackupService:
    database: Database
    tombstone_log: TombstoneLog

    def create_backup(self, path: Path) -> int:
        """Return the number of speakers in the backup."""
        if isinstance(self.database, SqliteDatabase) and path.resolve() == self.database.path:
            raise Conflict(f"{path} is the database itself. Name another file.")
        if (key_file := self.database.keyring.key_file) and path.resolve() == key_file.resolve():
            raise Conflict(f"{path} is the encryption key file. Name another file.")
        with self.database.begin_transaction() as transaction:
            marker = Tombstone(time.time(), BACKUP_MARKER, COMMAND_LINE.tenant_id, COMMAND_LINE.key_id)
            tombstones.insert_tombstones(transaction, [marker])
        self.tombstone_log.sync_file()
        with create_backup_file(path, self.database.keyring) as backup, self.database.begin_snapshot() as snapshot:
            copy_tables(snapshot, backup)
            speaker_count = speakers.count_speakers(backup)
        with self.database.begin_transaction() as transaction:
            record_action(transaction, COMMAND_LINE, "backup", speakers=speaker_count)
        return speaker_count
