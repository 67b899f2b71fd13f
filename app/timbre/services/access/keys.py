"""Creation, revocation and limits of API keys."""

import secrets
import time
from collections.abc import Collection
from dataclasses import dataclass, replace

from timbre.db.database import Database
from timbre.db.paging import Page
from timbre.db.repositories import keys
from timbre.db.repositories.keys import ApiKey
from timbre.db.tombstone_log import TombstoneLog
from timbre.db.transactions import Transaction
from timbre.errors import InvalidRequest
from timbre.services.access.caller import Caller, Scope
from timbre.services.access.key_secrets import compute_digest, generate_secret
from timbre.services.access.tenants import require_tenant
from timbre.services.audit import record_action, record_with_tombstone
from timbre.services.errors import Conflict, NotFound


@dataclass(frozen=True)
class KeyService:
    database: Database
    tombstone_log: TombstoneLog

    def create_key(
        self,
        caller: Caller,
        *,
        name: str,
        scopes: Collection[Scope],
        tenant_id: str | None = None,
        expires_at: float | None = None,
        requests_per_minute: int | None = None,
    ) -> tuple[ApiKey, str]:
        """Return the key and its secret, which is not stored."""
        tenant_id = caller.resolve_tenant(tenant_id)
        if Scope.OPERATOR in scopes or requests_per_minute is not None:
            caller.require_scope(Scope.OPERATOR)
        if expires_at is not None and expires_at <= time.time():
            raise InvalidRequest("`expires_at` is in the past. Give a time in the future.")
        secret = generate_secret()
        with self.database.begin_transaction() as transaction:
            require_tenant(transaction, tenant_id)
            # The new key inherits the caller's rate limit, so that creating a key does not bypass it.
            if Scope.OPERATOR not in caller.scopes and (caller_key := keys.find_key(transaction, caller.key_id)):
                requests_per_minute = caller_key.requests_per_minute
            key = ApiKey(
                id=secrets.token_hex(8),
                tenant_id=tenant_id,
                digest=compute_digest(secret),
                name=name,
                scopes=[scope for scope in Scope if scope in scopes],
                created_at=time.time(),
                expires_at=expires_at,
                requests_per_minute=requests_per_minute,
            )
            keys.insert_key(transaction, key)
            record_action(
                transaction, replace(caller, tenant_id=tenant_id), "key.create", key=key.id, scopes=key.scopes
            )
        return key, secret

    def list_keys(self, caller: Caller, *, tenant_id: str | None, after: str | None, limit: int) -> Page[ApiKey]:
        tenant_id = caller.resolve_tenant(tenant_id)
        with self.database.open_connection() as transaction:
            return keys.list_keys(transaction, tenant_id, after, limit)

    def list_disabled_keys(self) -> list[ApiKey]:
        with self.database.open_connection() as transaction:
            return [key for key in keys.list_all_keys(transaction) if key.get_status() == "disabled"]

    def revoke_key(self, caller: Caller, key_id: str) -> None:
        with self.database.begin_transaction() as transaction:
            key = _lock_key(transaction, caller, key_id)
            if Scope.OPERATOR in key.scopes:
                caller.require_scope(Scope.OPERATOR)
            if key.revoked_at is None:
                keys.set_revoked_at(transaction, key.id, time.time())
                _record_key_action(transaction, caller, "key.revoke", key)
        self.tombstone_log.sync_file()

    def enable_keys(self, caller: Caller, key_ids: Collection[str]) -> None:
        """Enable keys that a restore disabled: all of `key_ids`, or none."""
        with self.database.begin_transaction(exclusive=True) as transaction:
            for key_id in key_ids:
                key = _lock_key(transaction, caller, key_id)
                if (status := key.get_status()) in ("revoked", "expired"):
                    raise Conflict(f"The key '{key_id}' is {status}, and cannot be enabled. Create a new key.")
                enable_key(transaction, caller, key)
        self.tombstone_log.sync_file()

    def set_rate_limit(self, caller: Caller, key_id: str, requests_per_minute: int | None) -> ApiKey:
        with self.database.begin_transaction() as transaction:
            caller = replace(caller, tenant_id=_lock_key(transaction, caller, key_id).tenant_id)
            record_action(transaction, caller, "key.limit", key=key_id, limit=requests_per_minute)
            return keys.set_rate_limit(transaction, key_id, requests_per_minute)


def enable_key(transaction: Transaction, caller: Caller, key: ApiKey) -> None:
    if key.disabled_at is not None:
        keys.set_disabled_at(transaction, key.id, None)
        _record_key_action(transaction, caller, "key.enable", key)


def _record_key_action(transaction: Transaction, caller: Caller, action: str, key: ApiKey) -> None:
    caller = replace(caller, tenant_id=key.tenant_id)
    record_with_tombstone(transaction, caller, action, target_id=key.id, key_digest=key.digest)


def _lock_key(transaction: Transaction, caller: Caller, key_id: str) -> ApiKey:
    """Raise NotFound also for another tenant's key, unless `caller` is an operator."""
    key = keys.find_key(transaction, key_id, lock=True)
    if key is None or (key.tenant_id != caller.tenant_id and Scope.OPERATOR not in caller.scopes):
        raise NotFound(f"There is no key with the id '{key_id}'.")
    return key
