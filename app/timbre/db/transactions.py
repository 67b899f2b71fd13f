"""The handles that use cases pass to repository functions."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Executable, Row, exc, select

from timbre.db.encrypted_columns import AssociatedData
from timbre.db.encryption import Keyring
from timbre.db.errors import DamagedValue
from timbre.db.tables import installation

type AnyRow = Row[*tuple[Any, ...]]

_KEY_IDS = select(installation.c.encryption_key_id, installation.c.retiring_key_id)


@dataclass(frozen=True)
class Transaction:
    """A connection and the keys that decrypt its rows. Only modules in timbre.db use `connection`."""

    connection: Connection
    keyring: Keyring

    def fetch_first_row(self, query: Executable, parameters: Mapping[str, object]) -> AnyRow | None:
        """Run a request's first query in autocommit mode. Reconnect if the pooled connection is dead, saving a ping."""
        try:
            return self.connection.execute(query, parameters).first()
        except exc.DBAPIError as error:
            if not error.connection_invalidated:
                raise
            self.connection.rollback()
            return self.connection.execute(query, parameters).first()

    def validate_keyring(self) -> None:
        """Raise EncryptionKeyError if the keyring lacks a key that this database uses."""
        self.keyring.require_keys(*self.connection.execute(_KEY_IDS).one())

    @contextmanager
    def suppress_damage(self) -> Iterator[None]:
        """Suppress DamagedValue, which the keyring has logged and counted, unless its cause is a missing key."""
        try:
            yield
        except DamagedValue:
            self.validate_keyring()

    def pin_installation(self, bundle_id: str, key_id: str) -> WriteTransaction:
        """The caller must hold a lock that prevents a change of the active bundle and of the encryption key."""
        return WriteTransaction(self.connection, self.keyring, bundle_id, key_id)


@dataclass(frozen=True)
class WriteTransaction(Transaction):
    """A durable transaction, during which the active bundle and the encryption key do not change."""

    bundle_id: str
    key_id: str

    def encrypt_value(self, plaintext: bytes, associated_data: AssociatedData) -> bytes:
        return self.keyring.encrypt_bytes(self.key_id, plaintext, bytes(associated_data))
