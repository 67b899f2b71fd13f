"""Decides whether a backup may be restored."""

import logging
from collections.abc import Iterable
from pathlib import Path

from timbre.bundles import Bundle, unpack_bundle
from timbre.db.backup_file import iterate_bundle_archives
from timbre.db.database import Database
from timbre.db.errors import DamagedValue
from timbre.db.repositories.encrypted_values import is_value_intact, iterate_values
from timbre.db.transactions import Transaction
from timbre.services.models.speaker_loss import AffectedSpeaker, format_speakers

log = logging.getLogger(__name__)


def validate_bundles(backup: Transaction, active_bundle_id: str, temporary_directory: Path) -> Bundle:
    """Load every bundle of `backup`, and return the active one."""
    for bundle_id, archive in iterate_bundle_archives(backup):
        if bundle_id == active_bundle_id:
            active_bundle = unpack_bundle(archive, temporary_directory / "active")
        else:
            unpack_bundle(archive, temporary_directory / "inactive")
    return active_bundle


def validate_encrypted_values(backup: Transaction, database: Database) -> None:
    """Log the speakers with damaged values. Raise DamagedValue only if one would replace an intact value."""
    damaged_locations = {
        value.associated_data for value in iterate_values(backup) if not is_value_intact(backup, value)
    }
    if not damaged_locations:
        return
    with database.begin_snapshot() as snapshot:
        overwritten_owners = [
            value.associated_data.owner
            for value in iterate_values(snapshot)
            if value.associated_data in damaged_locations and is_value_intact(snapshot, value)
        ]
    if names := _format_owners(overwritten_owners):
        raise DamagedValue(
            f"The backup's data of {names} is damaged, and would replace intact data. "
            "Use another backup, restore into an empty database, or erase those speakers first."
        )
    if names := _format_owners(location.owner for location in damaged_locations):
        log.warning("The backup's data of %s is damaged. Erase those speakers and enroll them again.", names)


def _format_owners(owners: Iterable[tuple[str, ...]]) -> str:
    """Skip job chunks, which have no owner: a damaged chunk fails only its job."""
    return format_speakers(sorted({AffectedSpeaker(*owner) for owner in owners if owner}))
