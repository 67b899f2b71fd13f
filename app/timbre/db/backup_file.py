"""A backup is a SQLite file with every table, from either kind of database. Encrypted values stay encrypted."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import LargeBinary, StaticPool, create_engine, exc, select

from timbre.db.encryption import Keyring
from timbre.db.errors import InvalidBackup, format_driver_error
from timbre.db.migrate import get_revision, list_revisions, migrate_schema
from timbre.db.tables import bundles, metadata
from timbre.db.transactions import Transaction
from timbre.files import write_file_atomically

_BATCH_SIZE = 2000
_BLOB_BATCH_SIZE = 16


@contextmanager
def create_backup_file(path: Path, keyring: Keyring) -> Iterator[Transaction]:
    """Yield a database with empty tables, which replaces `path` if the block succeeds."""
    with (
        write_file_atomically(path, private=True) as temporary_path,
        _open_sqlite_file(temporary_path, "rw", keyring) as backup,
    ):
        backup.connection.exec_driver_sql("PRAGMA journal_mode = OFF")
        migrate_schema(backup)
        yield backup
        backup.connection.commit()


@contextmanager
def open_backup_file(path: Path, keyring: Keyring, temporary_directory: Path) -> Iterator[Transaction]:
    """Yield the backup with the current schema. An older one is migrated as a copy in `temporary_directory`."""
    with _open_sqlite_file(path, "ro", keyring) as backup:
        backup.connection.exec_driver_sql("BEGIN")
        revision = get_revision(backup)
        if revision is None:
            raise InvalidBackup(f"{path} is not a Timbre backup.")
        if revision == list_revisions()[-1]:
            yield backup
            return
        copy_path = Path(shutil.copyfile(path, temporary_directory / "upgraded"))
        with _open_sqlite_file(copy_path, "rw", keyring) as migrated_backup:
            migrate_schema(migrated_backup)
            yield migrated_backup


def copy_tables(source: Transaction, destination: Transaction) -> None:
    for table in metadata.sorted_tables:
        has_blobs = any(isinstance(column.type, LargeBinary) for column in table.c)
        query = select(table).execution_options(yield_per=_BLOB_BATCH_SIZE if has_blobs else _BATCH_SIZE)
        for rows in source.connection.execute(query).partitions():
            destination.connection.execute(table.insert(), [row._asdict() for row in rows])


def clear_tables(transaction: Transaction) -> None:
    for table in reversed(metadata.sorted_tables):
        transaction.connection.execute(table.delete())


def iterate_bundle_archives(backup: Transaction) -> Iterator[tuple[str, bytes]]:
    """Yield (bundle id, archive), with one archive in memory at a time."""
    for row in backup.connection.execute(select(bundles.c.id, bundles.c.packed).execution_options(yield_per=1)):
        yield row.id, row.packed


@contextmanager
def _open_sqlite_file(path: Path, mode: str, keyring: Keyring) -> Iterator[Transaction]:
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode={mode}", uri=True)) as driver_connection:
            engine = create_engine(
                "sqlite://", creator=lambda: driver_connection, poolclass=StaticPool, hide_parameters=True
            )
            with engine.connect() as connection:
                yield Transaction(connection, keyring)
    except (exc.DatabaseError, sqlite3.DatabaseError) as error:
        raise InvalidBackup(f"{path} cannot be used as a backup: {format_driver_error(error)}.") from error
