"""Run by timbre.db.migrate.migrate_schema, inside its transaction.

A migration is versions/NNNN_description.py, with `revision = "NNNN"` and the one before it as `down_revision`.
"""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
