"""Collects the revocations and erasures that followed a backup."""

import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from timbre.db.encryption import Keyring
from timbre.db.errors import EncryptionKeyError, InvalidBackup
from timbre.db.repositories.installation import find_installation
from timbre.db.repositories.keys import ApiKey, list_all_keys
from timbre.db.repositories.tombstones import Tombstone, list_tombstones
from timbre.db.tombstone_log import TombstoneLog
from timbre.db.transactions import Transaction
from timbre.services.maintenance.backup import BACKUP_MARKER


@dataclass(frozen=True)
class History:
    """What the current database and the tombstone logs record about the backup's installation."""

    tombstones: list[Tombstone]  # those that the backup lacks, oldest first
    is_complete: bool
    current_keys: Sequence[ApiKey] | None  # None unless the database holds the backup's installation
    encryption_key_id: str


def load_history(
    transaction: Transaction,
    backup: Transaction,
    installation_id: str,
    tombstone_log: TombstoneLog,
    log_paths: Sequence[Path],
) -> History:
    """`installation_id` is that of `backup`. Call this before the rows of `transaction` are deleted."""
    keyring, current_state = transaction.keyring, find_installation(transaction)
    if current_state and current_state.id != installation_id:
        current_state = None
    current_tombstones = set(list_tombstones(transaction).values())
    # A revocation identifies the key by its digest, so it holds for any installation.
    tombstones = {
        tombstone
        for tombstone in current_tombstones
        if current_state or (tombstone.action == "key.revoke" and tombstone.key_digest)
    }
    backup_tombstones = set(list_tombstones(backup).values())
    backup_markers = {tombstone for tombstone in backup_tombstones if tombstone.action == BACKUP_MARKER}
    is_complete = current_state is not None and backup_markers <= current_tombstones
    local_path = tombstone_log.get_path(installation_id)
    for path in [*log_paths, *([local_path] if local_path.exists() else [])]:
        contents = tombstone_log.read_file(path, installation_id)
        if not (contents.is_intact or contents.tombstones):
            if path in log_paths:
                raise InvalidBackup(
                    f"{path} is not a readable tombstone log of this backup. Expected the file {local_path.name}, "
                    "and the encryption key that was in use when it was last written."
                )
            if current_state is None:
                _require_log_key(keyring, path, contents.encryption_key_id)
        tombstones.update(contents.tombstones)
        is_complete |= contents.is_intact and backup_markers.issubset(contents.tombstones)
    key_id = current_state.encryption_key_id if current_state else keyring.load_newest_key_id()
    assert key_id is not None
    keyring.require_keys(key_id)
    new_tombstones = sorted(tombstones - backup_tombstones, key=lambda tombstone: tombstone.at)
    unapplied_tombstones = (tombstones | backup_tombstones) - current_tombstones
    current_keys = list(_update_keys(list_all_keys(transaction), unapplied_tombstones, is_complete=is_complete))
    return History(new_tombstones, is_complete, current_keys if current_state else None, key_id)


def select_key_tombstones(tombstones: Iterable[Tombstone]) -> list[Tombstone]:
    """Return the revocations, and the replacements of the admin key, whose action is `key.create`."""
    return [each for each in tombstones if each.action in ("key.create", "key.revoke")]


def find_key_actions(key: ApiKey, key_tombstones: Iterable[Tombstone]) -> dict[str, float]:
    """Return the time of each action that invalidated `key`."""
    return {
        each.action: each.at
        for each in key_tombstones
        if each.key_digest == key.digest.hex() or (each.target_id == key.id and key.created_at <= each.cutoff)
    }


def _update_keys(keys: Sequence[ApiKey], tombstones: Collection[Tombstone], *, is_complete: bool) -> Iterator[ApiKey]:
    """The current database can be older than a log or the backup, for example after an earlier restore."""
    key_tombstones = select_key_tombstones(tombstones)
    for key in keys:
        action_times = find_key_actions(key, key_tombstones)
        if "key.create" not in action_times:
            yield replace(
                key,
                revoked_at=key.revoked_at or action_times.get("key.revoke"),
                disabled_at=key.disabled_at or (None if is_complete else time.time()),
            )


def _require_log_key(keyring: Keyring, path: Path, key_id: str | None) -> None:
    try:
        keyring.require_keys(key_id)
    except EncryptionKeyError:
        raise EncryptionKeyError(
            f"The tombstone log {path} needs the encryption key with the id {key_id}. Supply it with the backup's key, "
            "as 'NEW,OLD'. If it is lost, move the log away: the erasures that it records are then not applied."
        ) from None
