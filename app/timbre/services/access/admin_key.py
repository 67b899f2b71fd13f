"""The key that TIMBRE_ADMIN_KEY configures."""

import logging
import secrets
import time
from dataclasses import dataclass

from pydantic import SecretStr

from timbre.db.database import Database
from timbre.db.repositories import keys, tombstones
from timbre.db.repositories.keys import ApiKey
from timbre.db.tombstone_log import TombstoneLog
from timbre.db.transactions import Transaction
from timbre.services.access.caller import DEFAULT_TENANT, Caller, Scope
from timbre.services.access.key_secrets import compute_digest, generate_secret
from timbre.services.access.keys import enable_key
from timbre.services.audit import record_with_tombstone
from timbre.settings import InvalidSettings

ADMIN_KEY_ID = "admin"
_STARTUP = Caller(DEFAULT_TENANT, "startup")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AdminKeyService:
    database: Database
    tombstone_log: TombstoneLog
    configured_secret: SecretStr | None
    allow_generation: bool

    def ensure_admin_key(self) -> str | None:
        """Store the configured secret as the admin key, replacing an earlier one. Return a generated secret, if any."""
        generated_secret = None
        with self.database.begin_transaction(exclusive=True) as transaction:
            current_key = keys.find_key(transaction, ADMIN_KEY_ID)
            if self.configured_secret is not None:
                _store_admin_key(transaction, self.configured_secret.get_secret_value(), current_key)
            elif current_key is None:
                if not self.allow_generation:
                    raise InvalidSettings("Set TIMBRE_ADMIN_KEY. Generate one with `openssl rand -hex 32`.")
                generated_secret = generate_secret()
                _store_admin_key(transaction, generated_secret, None)
        self.tombstone_log.sync_file()
        return generated_secret

    def is_configured_key(self, key: ApiKey) -> bool:
        secret = self.configured_secret
        return secret is not None and secrets.compare_digest(key.digest, compute_digest(secret.get_secret_value()))


def _store_admin_key(transaction: Transaction, secret: str, current_key: ApiKey | None) -> None:
    digest = compute_digest(secret)
    stored_key = keys.find_key_by_digest(transaction, digest)
    if tombstones.is_key_revoked(transaction, digest) or (stored_key and stored_key.revoked_at is not None):
        log.warning("TIMBRE_ADMIN_KEY was revoked and remains invalid. Set it to a new value.")
    elif stored_key is None:
        keys.replace_key(
            transaction, ApiKey(ADMIN_KEY_ID, DEFAULT_TENANT, digest, "Admin key", list(Scope), time.time())
        )
        record_with_tombstone(
            transaction,
            _STARTUP,
            "key.create",
            target_id=ADMIN_KEY_ID,
            cutoff=current_key.created_at if current_key else 0.0,
            key_digest=current_key.digest if current_key else None,
        )
    elif stored_key.id == ADMIN_KEY_ID:
        enable_key(transaction, _STARTUP, stored_key)
