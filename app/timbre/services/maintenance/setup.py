"""Prepares a database for use: migration, the initial rows and the encryption key check."""

import logging
from pathlib import Path

from timbre.db.database import Database
from timbre.db.migrate import get_revision, migrate_schema
from timbre.db.repositories import installation, tenants
from timbre.db.transactions import Transaction
from timbre.resources import SHIPPED_BUNDLE
from timbre.services.access.caller import DEFAULT_TENANT
from timbre.services.errors import NotFound
from timbre.services.models.model_registry import register_bundle

log = logging.getLogger(__name__)


def prepare_database(database: Database, initial_bundle_directory: Path | None, *, create: bool) -> None:
    """Without `create`, raise NotFound for an empty database."""
    with database.begin_transaction(exclusive=True) as transaction:
        if not create and get_revision(transaction) is None:
            raise NotFound(
                f"{database.display_url} holds no Timbre data. "
                "Set TIMBRE_DATA_DIR or TIMBRE_DATABASE_URL as they are set for `timbre serve`."
            )
        migrate_schema(transaction)
        state = installation.find_installation(transaction)
        if state is None:
            _insert_initial_rows(transaction, initial_bundle_directory or SHIPPED_BUNDLE)
            return
        # Inside the transaction, so that a wrong key also rolls back the migration.
        database.keyring.require_keys(state.encryption_key_id, state.retiring_key_id)
    if create and initial_bundle_directory:
        log.info("TIMBRE_MODEL only seeds a new database. The active model remains %s.", state.bundle_id)


def _insert_initial_rows(transaction: Transaction, bundle_directory: Path) -> None:
    bundle, keyring = register_bundle(transaction, bundle_directory), transaction.keyring
    if keyring.load_newest_key_id() is None:
        keyring.generate_key()
        log.warning("Keep a copy of %s: speaker data and backups are unreadable without it.", keyring.key_file)
    key_id = keyring.load_newest_key_id()
    assert key_id is not None
    tenants.insert_tenant(transaction, DEFAULT_TENANT)
    installation.insert_installation(transaction, bundle.id, key_id)
