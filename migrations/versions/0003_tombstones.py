"""Tombstones, backfilled from the audit trail and the revoked keys, and disabled keys."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

# The field of an audit row's details that names the action's target.
_TARGET_FIELDS = {
    "speaker.erase": None,
    "speaker.expire": None,
    "recording.erase": "recording",
    "tenant.delete": "tenant",
    "key.revoke": "key",
    "key.create": "key",
}


def upgrade() -> None:
    op.add_column("keys", sa.Column("disabled_at", sa.Double(), nullable=True))
    tombstones = op.create_table(
        "tombstones",
        sa.Column("number", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("tenant_id", sa.Text(), nullable=False),
        sa.Column("key_id", sa.Text(), nullable=False),
        sa.Column("request_id", sa.Text(), nullable=True),
        sa.Column("speaker", sa.Text(), nullable=True),
        sa.Column("target_id", sa.Text(), nullable=True),
        sa.Column("cutoff", sa.Double(), nullable=False),
        sa.Column("key_digest", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("number", name="pk_tombstones"),
    )
    connection = op.get_bind()
    revoked_keys = connection.execute(sa.text("SELECT id, digest, revoked_at FROM keys WHERE revoked_at IS NOT NULL"))
    digests = {key.id: (key.revoked_at, bytes(key.digest).hex()) for key in revoked_keys}
    copied_columns = ("at", "action", "tenant_id", "key_id", "request_id", "speaker")
    audit = sa.table("audit", *map(sa.column, ("id", *copied_columns)), sa.column("details", sa.JSON))
    rows = []
    for entry in connection.execute(sa.select(audit).where(audit.c.action.in_(_TARGET_FIELDS)).order_by(audit.c.id)):
        target_id = entry.details.get(_TARGET_FIELDS[entry.action])
        if entry.action == "key.create" and target_id != "admin":
            continue
        row = {name: getattr(entry, name) for name in copied_columns}
        row |= {"target_id": target_id, "cutoff": entry.at, "key_digest": None}
        if entry.action == "key.revoke" and target_id in digests and digests[target_id][0] <= entry.at:
            row["key_digest"] = digests.pop(target_id)[1]
        rows.append(row)
    # The previous restore kept revocations, but dropped their audit rows.
    tenant_ids = dict(connection.execute(sa.text("SELECT id, tenant_id FROM keys")).all())
    for key_id, (revoked_at, digest) in digests.items():
        row = {"at": revoked_at, "action": "key.revoke", "tenant_id": tenant_ids[key_id], "key_id": "startup"}
        row |= {"request_id": None, "speaker": None, "target_id": key_id, "cutoff": revoked_at, "key_digest": digest}
        rows.append(row)
    op.bulk_insert(tombstones, [row | {"number": number} for number, row in enumerate(rows, 1)])
