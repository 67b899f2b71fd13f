"""Encryption at rest: AES-256-GCM, with keys that are stored outside the database.

An encrypted value is a format byte, the key id (8 bytes), a random nonce (12), the ciphertext and its tag (16).
"""

import logging
import os
import re
import secrets
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from timbre.db.encrypted_columns import AssociatedData
from timbre.db.errors import DamagedValue, EncryptionKeyError
from timbre.files import write_file_atomically
from timbre.settings import Settings

MIN_KEY_LENGTH = 32
_FORMAT = b"\x01"
_HKDF_LABEL = b"timbre vault 1"  # a stored format
_KEY_ID, _NONCE, _CIPHERTEXT = slice(1, 9), slice(9, 21), slice(21, None)
_MIN_ENCRYPTED_BYTES = 37  # the header and the tag

log = logging.getLogger(__name__)


class DecryptionError(ValueError):
    """The message is the cause, as a clause."""


class Keyring:
    """The keys of TIMBRE_ENCRYPTION_KEY, or else of the key file. The database stores the id of the current key."""

    def __init__(self, settings: Settings, on_damage: Callable[[str], None] = lambda _: None) -> None:
        """`on_damage` is called with `table.column` whenever a value cannot be decrypted."""
        self._on_damage = on_damage
        self._configured_keys = settings.encryption_key
        self.key_file: Path | None = None if self._configured_keys else settings.data_dir / "encryption.key"
        self._ciphers = self._load_ciphers()

    def load_newest_key_id(self) -> str | None:
        self._ciphers = self._load_ciphers()
        return next(iter(self._ciphers), None)

    def generate_key(self) -> None:
        """Prepend a new key to the key file. Older keys are kept for the backups that need them."""
        assert self.key_file is not None
        keys = [secrets.token_hex(32), *self._read_keys()]
        with write_file_atomically(self.key_file, private=True) as temporary_path:
            temporary_path.write_text(",".join(keys) + "\n")

    def require_keys(self, *key_ids: str | None) -> None:
        for key_id in filter(None, key_ids):
            self._get_cipher(key_id)

    def encrypt_bytes(self, key_id: str, plaintext: bytes, associated_data: bytes) -> bytes:
        nonce = os.urandom(12)
        ciphertext = self._get_cipher(key_id).encrypt(nonce, plaintext, associated_data)
        return _FORMAT + bytes.fromhex(key_id) + nonce + ciphertext

    def decrypt_bytes(self, ciphertext: bytes, associated_data: bytes) -> bytes:
        """Raise DecryptionError if `ciphertext` is truncated, has an unknown key id or fails authentication."""
        if len(ciphertext) < _MIN_ENCRYPTED_BYTES:
            raise DecryptionError("it is truncated")
        key_id = get_key_id(ciphertext)
        try:
            cipher = self._get_cipher(key_id)
            return cipher.decrypt(ciphertext[_NONCE], memoryview(ciphertext)[_CIPHERTEXT], associated_data)
        except EncryptionKeyError:
            raise DecryptionError(
                f"its key id {key_id} is damaged, or this process lacks that key (check TIMBRE_ENCRYPTION_KEY first)"
            ) from None
        except InvalidTag:
            raise DecryptionError("AES-GCM authentication failed, so it was damaged or moved") from None

    def decrypt_value(self, ciphertext: bytes, associated_data: AssociatedData) -> bytes:
        """Decrypt the value of a column. On failure, log and count it, and raise DamagedValue."""
        try:
            return self.decrypt_bytes(ciphertext, bytes(associated_data))
        except DecryptionError as error:
            column = associated_data.encrypted_column
            self._on_damage(column.name)
            row_key = (*associated_data.owner[:1], *associated_data.primary_key)  # logs hold no speaker id
            _log_damage(column.name, "/".join(map(str, row_key)), str(error))
            message = f"A stored value in {column.name} cannot be decrypted: {error}. {column.remedy}"
            raise DamagedValue(message) from None

    def _get_cipher(self, key_id: str) -> AESGCM:
        if key_id not in self._ciphers:
            self._ciphers = self._load_ciphers()  # another process may have added it to the key file
        if key_id in self._ciphers:
            return self._ciphers[key_id]
        if self.key_file is None:
            cause = "TIMBRE_ENCRYPTION_KEY is not that key"
        elif self._ciphers:
            cause = f"{self.key_file} does not hold that key"
        else:
            cause = f"TIMBRE_ENCRYPTION_KEY is not set and {self.key_file} is missing"
        raise EncryptionKeyError(
            f"The data is encrypted with the key whose id is {key_id}, but {cause}. "
            "Supply the original encryption key: no other key decrypts the speaker data."
        )

    def _read_keys(self) -> list[str]:
        if self._configured_keys:
            text = self._configured_keys.get_secret_value()
        else:
            text = self.key_file.read_text() if self.key_file and self.key_file.exists() else ""
        return [key.strip() for key in re.split(r"[,\n]", text) if key.strip()]

    def _load_ciphers(self) -> dict[str, AESGCM]:
        ciphers = {}
        for key in self._read_keys():
            if len(key) < MIN_KEY_LENGTH:
                raise EncryptionKeyError(
                    f"{self.key_file or 'TIMBRE_ENCRYPTION_KEY'} holds an encryption key of under {MIN_KEY_LENGTH} "
                    "characters. For a new database, generate one with `openssl rand -hex 32`."
                )
            key_material = HKDF(SHA256(), length=40, salt=None, info=_HKDF_LABEL).derive(key.encode())
            ciphers[key_material[32:].hex()] = AESGCM(key_material[:32])
        return ciphers


def get_key_id(ciphertext: bytes) -> str:
    return ciphertext[_KEY_ID].hex()


@lru_cache(maxsize=1024)
def _log_damage(column_name: str, row_key: str, cause: str) -> None:
    """Cached, so that a value that is read for every request is logged once."""
    log.error("Cannot decrypt %s in row %s: %s.", column_name, row_key, cause)
