"""Speakers, keys, models and the audit trail."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

Serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")
Name = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "audit",
        sa.Column("id", Serial, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("tenant_id", Name, nullable=False),
        sa.Column("key_id", sa.Text(), nullable=False),
        sa.Column("request_id", sa.Text(), nullable=True),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("speaker", Name, nullable=True),
        sa.Column("decision", sa.Text(), nullable=True),
        sa.Column("score", sa.Double(), nullable=True),
        sa.Column("model", sa.Text(), nullable=True),
        sa.Column("details", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_audit"),
    )
    op.create_index("ix_audit_tenant_id_id", "audit", ["tenant_id", "id"], unique=False)
    op.create_index("ix_audit_tenant_id_speaker_id", "audit", ["tenant_id", "speaker", "id"], unique=False)
    op.create_table(
        "bundles",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("description", sa.JSON(), nullable=False),
        sa.Column("packed", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_bundles"),
    )
    op.create_table(
        "tenants",
        sa.Column("id", Name, nullable=False),
        sa.Column("uid", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_tenants"),
    )
    op.create_table(
        "changes",
        sa.Column("tenant_id", Name, nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("speaker_number", Serial, nullable=False),
        sa.ForeignKeyConstraint(["tenant_id"], ["tenants.id"], name="fk_changes_tenant_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("tenant_id", "revision", name="pk_changes"),
    )
    op.create_table(
        "installation",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("bundle_id", sa.Text(), nullable=False),
        sa.Column("encryption_key_id", sa.Text(), nullable=False),
        sa.Column("retiring_key_id", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["bundle_id"], ["bundles.id"], name="fk_installation_bundle_id"),
        sa.PrimaryKeyConstraint("id", name="pk_installation"),
    )
    op.create_table(
        "keys",
        sa.Column("id", Name, nullable=False),
        sa.Column("tenant_id", Name, nullable=False),
        sa.Column("digest", sa.LargeBinary(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("scopes", sa.JSON(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=True),
        sa.Column("revoked_at", sa.Double(), nullable=True),
        sa.Column("requests_per_minute", sa.Integer(), nullable=True),
        sa.Column("booked_until", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["tenant_id"], ["tenants.id"], name="fk_keys_tenant_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_keys"),
        sa.UniqueConstraint("digest", name="uq_keys_digest"),
    )
    op.create_index("ix_keys_tenant_id", "keys", ["tenant_id"], unique=False)
    op.create_table(
        "speakers",
        sa.Column("number", Serial, nullable=False),
        sa.Column("tenant_id", Name, nullable=False),
        sa.Column("name", Name, nullable=False),
        sa.Column("required_seconds", sa.Double(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("used_at", sa.Double(), nullable=False),
        sa.Column("rejections", sa.Integer(), nullable=False),
        sa.Column("pauses", sa.Integer(), nullable=False),
        sa.Column("paused_until", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["tenant_id"], ["tenants.id"], name="fk_speakers_tenant_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("number", name="pk_speakers"),
        sa.UniqueConstraint("tenant_id", "name", name="uq_speakers_tenant_id_name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "recordings",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("speaker_number", Serial, nullable=False),
        sa.Column("bundle_id", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("speech_seconds", sa.Double(), nullable=False),
        sa.Column("consent", sa.Text(), nullable=True),
        sa.Column("idempotency_key", sa.Text(), nullable=True),
        sa.Column("request_digest", sa.LargeBinary(), nullable=True),
        sa.Column("audio_bytes", sa.Integer(), nullable=False),
        sa.Column("fingerprint", sa.LargeBinary(), nullable=False),
        sa.Column("audio", sa.LargeBinary(), nullable=True),
        sa.ForeignKeyConstraint(
            ["speaker_number"], ["speakers.number"], name="fk_recordings_speaker_number", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_recordings"),
    )
    op.create_index("ix_recordings_speaker_number", "recordings", ["speaker_number"], unique=False)
    op.create_table(
        "voices",
        sa.Column("speaker_number", Serial, nullable=False),
        sa.Column("bundle_id", sa.Text(), nullable=False),
        sa.Column("speech_seconds", sa.Double(), nullable=False),
        sa.Column("vector", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["bundle_id"], ["bundles.id"], name="fk_voices_bundle_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(
            ["speaker_number"], ["speakers.number"], name="fk_voices_speaker_number", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("speaker_number", "bundle_id", name="pk_voices"),
    )
    op.create_table(
        "voiceprints",
        sa.Column("recording_id", sa.Text(), nullable=False),
        sa.Column("bundle_id", sa.Text(), nullable=False),
        sa.Column("speaker_number", Serial, nullable=False),
        sa.Column("vector", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["bundle_id"], ["bundles.id"], name="fk_voiceprints_bundle_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(
            ["recording_id"], ["recordings.id"], name="fk_voiceprints_recording_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["speaker_number"], ["speakers.number"], name="fk_voiceprints_speaker_number", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("recording_id", "bundle_id", name="pk_voiceprints"),
    )
    op.create_index("ix_voiceprints_speaker_number", "voiceprints", ["speaker_number"], unique=False)
