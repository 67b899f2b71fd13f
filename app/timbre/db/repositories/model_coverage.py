"""Which speakers have, or can be given, a template under a bundle. `row_ids=None` selects all speakers."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, ScalarSelect, exists, func, select, true

from timbre.db.repositories.speakers import SpeakerRef
from timbre.db.tables import embeddings, installation, recordings, speakers, templates, tenants
from timbre.db.transactions import Transaction

_ACTIVE_BUNDLE_ID = select(installation.c.bundle_id).scalar_subquery()
_HAS_AUDIO = recordings.c.audio_bytes > 0
_SPEAKER_COLUMNS = speakers.c.tenant_id, speakers.c.name, speakers.c.number
_SPEECH_SECONDS_TOLERANCE = 1e-6  # durations are hundredths of a second, summed in floating point


@dataclass(frozen=True)
class TenantRevision:
    tenant_id: str
    tenant_uid: str
    revision: int


@dataclass(frozen=True)
class UsableRecording:
    """A recording with retained audio, or with an embedding under the bundle."""

    id: str
    speech_seconds: float
    has_embedding: bool


@dataclass(frozen=True)
class RetainedRecording:
    speaker: SpeakerRef
    id: str
    created_at: float


def list_tenant_revisions(transaction: Transaction) -> list[TenantRevision]:
    rows = transaction.connection.execute(select(tenants.c.id, tenants.c.uid, tenants.c.revision))
    return [TenantRevision(*row) for row in rows]


def list_activation_losses(transaction: Transaction, bundle_id: str) -> list[SpeakerRef]:
    """List the enrolled speakers with too little retained audio to be enrolled under `bundle_id`."""
    return _list_speakers(
        transaction, _is_enrolled(_ACTIVE_BUNDLE_ID) & _has_insufficient_speech(_has_audio_or_embedding(bundle_id))
    )


def list_deletion_losses(transaction: Transaction, bundle_id: str) -> list[SpeakerRef]:
    """List the speakers whose enrollment under `bundle_id` could not be rebuilt after its deletion."""
    has_embedding_without_audio = exists().where(
        recordings.c.speaker_number == speakers.c.number, ~_HAS_AUDIO, _has_embedding(bundle_id)
    )
    # Retained audio is not sufficient if it is damaged, or if it fails the active model's quality checks.
    depends_on_bundle = ~_is_enrolled(_ACTIVE_BUNDLE_ID) & ~_has_insufficient_speech(_has_embedding(bundle_id))
    return _list_speakers(
        transaction, (has_embedding_without_audio & _has_insufficient_speech(_HAS_AUDIO)) | depends_on_bundle
    )


def list_unmigrated_speakers(
    transaction: Transaction, bundle_id: str, row_ids: Collection[int] | None
) -> list[SpeakerRef]:
    """List the speakers who are enrolled under the active bundle, but not under `bundle_id`."""
    return _list_speakers(
        transaction, _is_enrolled(_ACTIVE_BUNDLE_ID) & ~_is_enrolled(bundle_id) & _match_row_ids(row_ids)
    )


def list_migration_candidates(
    transaction: Transaction, bundle_id: str, row_ids: Collection[int] | None
) -> dict[SpeakerRef, list[UsableRecording]]:
    """Return the usable recordings of each speaker without a template under `bundle_id`."""
    query = (
        select(*_SPEAKER_COLUMNS, recordings.c.id, recordings.c.speech_seconds, _has_embedding(bundle_id))
        .join_from(speakers, recordings)
        .where(_match_row_ids(row_ids), ~_has_template(bundle_id), _has_audio_or_embedding(bundle_id))
    )
    recordings_by_speaker = defaultdict(list)
    for row in transaction.connection.execute(query):
        recordings_by_speaker[SpeakerRef(*row[:3])].append(UsableRecording(*row[3:]))
    return recordings_by_speaker


def list_recordings_to_embed(transaction: Transaction, speaker: SpeakerRef, bundle_id: str) -> set[str]:
    """Return the ids of the recordings with retained audio and no embedding under `bundle_id`."""
    query = select(recordings.c.id).where(
        recordings.c.speaker_number == speaker.row_id, _HAS_AUDIO, ~_has_embedding(bundle_id)
    )
    return set(transaction.connection.scalars(query))


def lacks_template(transaction: Transaction, speaker: SpeakerRef, bundle_id: str) -> bool:
    """Return True if `speaker` still exists and has no template under `bundle_id`."""
    return bool(_list_speakers(transaction, (speakers.c.number == speaker.row_id) & ~_has_template(bundle_id)))


def list_retained_recordings(
    transaction: Transaction, tenant_ids: Sequence[str], max_created_at: float
) -> list[RetainedRecording]:
    query = (
        select(*_SPEAKER_COLUMNS, recordings.c.id, recordings.c.created_at)
        .join_from(speakers, recordings)
        .where(speakers.c.tenant_id.in_(tenant_ids), _HAS_AUDIO, recordings.c.created_at <= max_created_at)
        .order_by(speakers.c.number, recordings.c.created_at, recordings.c.id)
    )
    rows = transaction.connection.execute(query)
    return [RetainedRecording(SpeakerRef(*row[:3]), row.id, row.created_at) for row in rows]


def _list_speakers(transaction: Transaction, condition: ColumnElement[bool]) -> list[SpeakerRef]:
    return [SpeakerRef(*row) for row in transaction.connection.execute(select(*_SPEAKER_COLUMNS).where(condition))]


def _match_row_ids(row_ids: Collection[int] | None) -> ColumnElement[bool]:
    return true() if row_ids is None else speakers.c.number.in_(row_ids)


def _has_embedding(bundle_id: str) -> ColumnElement[bool]:
    return exists().where(embeddings.c.recording_id == recordings.c.id, embeddings.c.bundle_id == bundle_id)


def _has_audio_or_embedding(bundle_id: str) -> ColumnElement[bool]:
    return _HAS_AUDIO | _has_embedding(bundle_id)


def _has_template(bundle_id: str | ScalarSelect[str], *conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    return exists().where(
        templates.c.speaker_number == speakers.c.number, templates.c.bundle_id == bundle_id, *conditions
    )


def _is_enrolled(bundle_id: str | ScalarSelect[str]) -> ColumnElement[bool]:
    return _has_template(bundle_id, templates.c.speech_seconds >= speakers.c.required_seconds)


def _has_insufficient_speech(recording_condition: ColumnElement[bool]) -> ColumnElement[bool]:
    speech_seconds = (
        select(func.coalesce(func.sum(recordings.c.speech_seconds), 0))
        .where(recordings.c.speaker_number == speakers.c.number, recording_condition)
        .scalar_subquery()
    )
    return speech_seconds + _SPEECH_SECONDS_TOLERANCE < speakers.c.required_seconds
