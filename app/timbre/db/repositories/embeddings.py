"""Encrypted embeddings: one per recording and bundle."""

from contextlib import nullcontext
from dataclasses import dataclass

from sqlalchemy import bindparam, select

from timbre.db.encrypted_columns import EMBEDDING_VECTOR, AssociatedData
from timbre.db.repositories.speakers import SpeakerRef
from timbre.db.tables import embeddings, recordings
from timbre.db.transactions import Transaction, WriteTransaction
from timbre.engine.codecs import decode_embedding, encode_embedding
from timbre.engine.speaker_embedding import SpeakerEmbedding

_SELECT_EMBEDDINGS = (
    select(recordings.c.id, recordings.c.speech_seconds, embeddings.c.vector)
    .join_from(recordings, embeddings, recordings.c.id == embeddings.c.recording_id)
    .where(recordings.c.speaker_number == bindparam("row_id"), embeddings.c.bundle_id == bindparam("bundle_id"))
    .order_by(recordings.c.created_at, recordings.c.id)
)


@dataclass(frozen=True)
class StoredEmbedding:
    recording_id: str
    speech_seconds: float
    embedding: SpeakerEmbedding


def insert_embedding(
    transaction: WriteTransaction, speaker: SpeakerRef, recording_id: str, bundle_id: str, embedding: SpeakerEmbedding
) -> None:
    associated_data = _build_associated_data(speaker, recording_id, bundle_id)
    row = {
        "recording_id": recording_id,
        "bundle_id": bundle_id,
        "speaker_number": speaker.row_id,
        "vector": transaction.encrypt_value(encode_embedding(embedding), associated_data),
    }
    transaction.connection.execute(embeddings.insert(), row)


def load_embeddings(
    transaction: Transaction, speaker: SpeakerRef, bundle_id: str, *, skip_damaged: bool = False
) -> list[StoredEmbedding]:
    """Return the embeddings in enrollment order."""
    stored_embeddings = []
    parameters = {"row_id": speaker.row_id, "bundle_id": bundle_id}
    for row in transaction.connection.execute(_SELECT_EMBEDDINGS, parameters).all():
        with transaction.suppress_damage() if skip_damaged else nullcontext():
            content = transaction.keyring.decrypt_value(row.vector, _build_associated_data(speaker, row.id, bundle_id))
            stored_embeddings.append(StoredEmbedding(row.id, row.speech_seconds, decode_embedding(content)))
    return stored_embeddings


def list_recording_ids(transaction: Transaction, speaker: SpeakerRef, bundle_id: str) -> list[str]:
    """Return, in enrollment order, the ids of the recordings that have an embedding for `bundle_id`."""
    query = _SELECT_EMBEDDINGS.with_only_columns(recordings.c.id)
    return list(transaction.connection.scalars(query, {"row_id": speaker.row_id, "bundle_id": bundle_id}))


def _build_associated_data(speaker: SpeakerRef, recording_id: str, bundle_id: str) -> AssociatedData:
    return EMBEDDING_VECTOR.build_associated_data(speaker.tenant_id, speaker.speaker_id, recording_id, bundle_id)
