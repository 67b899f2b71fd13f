"""Schema migration to the revision of this release."""

from sqlalchemy import inspect

from timbre.db.errors import NewerSchema
from timbre.db.transactions import Transaction
from timbre.resources import MIGRATIONS


def list_revisions() -> list[str]:
    """Return the revisions, oldest first, from the file names: importing Alembic would slow every start."""
    return sorted(script.name.partition("_")[0] for script in (MIGRATIONS / "versions").glob("[0-9]*.py"))


def get_revision(transaction: Transaction) -> str | None:
    if not inspect(transaction.connection).has_table("alembic_version"):
        return None
    return transaction.connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def migrate_schema(transaction: Transaction, revision: str | None = None) -> None:
    """Upgrade to `revision`, by default the latest. Use an exclusive transaction: replicas may start concurrently."""
    revisions, current_revision = list_revisions(), get_revision(transaction)
    target_revision = revision or revisions[-1]
    if unknown_revisions := {current_revision, target_revision} - {None, *revisions}:
        raise NewerSchema(
            f"This data was written by a newer Timbre (schema {unknown_revisions.pop()}). Upgrade this installation."
        )
    if current_revision == target_revision:
        return

    from alembic import command, config

    alembic_config = config.Config(attributes={"connection": transaction.connection})
    alembic_config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(alembic_config, target_revision)
