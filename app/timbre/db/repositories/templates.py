"""Encrypted speaker templates, and the change log from which each process updates its template caches."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import Integer, Row, bindparam, select, true

from timbre.core.arrays import Floats
from timbre.db.encrypted_columns import TEMPLATE_VECTOR, AssociatedData
from timbre.db.repositories.speakers import SPEAKER_WITH_TEMPLATE, SpeakerRef, compute_missing_seconds
from timbre.db.tables import changes, installation, speakers, templates, tenants
from timbre.db.transactions import Transaction, WriteTransaction
from timbre.engine.codecs import STORED_FLOAT, decode_template, encode_template
from timbre.engine.templates import SpeakerTemplate, TemplateLayout

CHANGE_LOG_LENGTH = 10_000  # per tenant; a cache at an older revision reloads all templates
_PAGE_SIZE = 2000

_OF_TENANT = tenants.c.id == bindparam("tenant_id")
_SELECT_VERSION = (
    select(tenants.c.uid, installation.c.bundle_id, tenants.c.revision)
    .join_from(tenants, installation, true())
    .where(_OF_TENANT)
)
_INCREMENT_REVISION = (
    tenants.update().where(_OF_TENANT).values(revision=tenants.c.revision + 1).returning(tenants.c.revision)
)
_SELECT_CHANGES = select(changes.c.speaker_number).where(
    changes.c.tenant_id == bindparam("tenant_id"), changes.c.revision > bindparam("since_revision")
)
_DELETE_CHANGE = changes.delete().filter_by(tenant_id=bindparam("tenant_id"), revision=bindparam("revision"))
_DELETE_TEMPLATES = templates.delete().filter_by(speaker_number=bindparam("row_id"))
_SELECT_STATE = SPEAKER_WITH_TEMPLATE.add_columns(templates.c.vector)
_SELECT_ENROLLED = (
    select(speakers.c.number, speakers.c.name, templates.c.vector)
    .join_from(speakers, templates)
    .where(templates.c.bundle_id == bindparam("bundle_id"), templates.c.speech_seconds >= speakers.c.required_seconds)
)
_SELECT_CHANGED = _SELECT_ENROLLED.where(speakers.c.number.in_(_SELECT_CHANGES))
_SELECT_PAGE = (
    _SELECT_ENROLLED.where(speakers.c.tenant_id == bindparam("tenant_id"), speakers.c.name > bindparam("after"))
    .order_by(speakers.c.name)
    .limit(bindparam("page_size", type_=Integer))
)


@dataclass(frozen=True)
class GalleryVersion:
    """Identifies the content of a tenant's templates."""

    tenant_uid: str
    bundle_id: str  # of the active bundle
    revision: int


@dataclass(frozen=True, eq=False)
class GalleryEntry:
    """One row of a `TemplateBatch`, readable without loading its bundle."""

    speaker: SpeakerRef
    vector: Floats


@dataclass(frozen=True)
class EnrollmentState:
    speaker: SpeakerRef
    bundle_id: str  # of the active bundle
    locked_until: float
    missing_seconds: float
    encrypted_template: bytes | None  # present if `missing_seconds` is 0


def insert_template(
    transaction: WriteTransaction, speaker: SpeakerRef, bundle_id: str, template: SpeakerTemplate, speech_seconds: float
) -> None:
    row = {
        "speaker_number": speaker.row_id,
        "bundle_id": bundle_id,
        "speech_seconds": speech_seconds,
        "vector": transaction.encrypt_value(encode_template(template), _build_associated_data(speaker, bundle_id)),
    }
    transaction.connection.execute(templates.insert(), row)


def invalidate_templates(transaction: Transaction, speaker: SpeakerRef) -> None:
    """Delete the speaker's templates for all bundles and log the change. Call it whenever the recordings change."""
    connection, tenant = transaction.connection, {"tenant_id": speaker.tenant_id}
    connection.execute(_DELETE_TEMPLATES, {"row_id": speaker.row_id})
    revision = connection.execute(_INCREMENT_REVISION, tenant).scalar_one()
    connection.execute(changes.insert(), tenant | {"revision": revision, "speaker_number": speaker.row_id})
    connection.execute(_DELETE_CHANGE, tenant | {"revision": revision - CHANGE_LOG_LENGTH})


def find_enrollment_state(transaction: Transaction, tenant_id: str, speaker_id: str) -> EnrollmentState | None:
    row = transaction.connection.execute(_SELECT_STATE, {"tenant_id": tenant_id, "speaker_id": speaker_id}).first()
    if row is None:
        return None
    speaker = SpeakerRef(tenant_id, speaker_id, row.number)
    return EnrollmentState(speaker, row.bundle_id, row.paused_until, compute_missing_seconds(row), row.vector)


def decrypt_template(transaction: Transaction, state: EnrollmentState, layout: TemplateLayout) -> SpeakerTemplate:
    assert state.encrypted_template is not None
    associated_data = _build_associated_data(state.speaker, state.bundle_id)
    return decode_template(transaction.keyring.decrypt_value(state.encrypted_template, associated_data), layout)


def find_gallery_version(transaction: Transaction, tenant_id: str) -> GalleryVersion | None:
    """Return None if the tenant does not exist."""
    row = transaction.connection.execute(_SELECT_VERSION, {"tenant_id": tenant_id}).first()
    return None if row is None else GalleryVersion(row.uid, row.bundle_id, row.revision)


def list_changed_speakers(transaction: Transaction, tenant_id: str, since_revision: int) -> list[int]:
    """Return one speaker row id for each later revision that is still in the change log."""
    parameters = {"tenant_id": tenant_id, "since_revision": since_revision}
    return list(transaction.connection.scalars(_SELECT_CHANGES, parameters))


def load_changed_entries(
    transaction: Transaction, tenant_id: str, bundle_id: str, since_revision: int
) -> Iterator[GalleryEntry]:
    parameters = {"tenant_id": tenant_id, "bundle_id": bundle_id, "since_revision": since_revision}
    rows = transaction.connection.execute(_SELECT_CHANGED, parameters).all()
    return _decrypt_entries(transaction, tenant_id, bundle_id, rows)


def load_first_entries(transaction: Transaction, tenant_id: str, bundle_id: str, count: int) -> Iterator[GalleryEntry]:
    """Yield the first `count` enrolled speakers in order of speaker id."""
    parameters = {"tenant_id": tenant_id, "bundle_id": bundle_id, "after": "", "page_size": count}
    rows = transaction.connection.execute(_SELECT_PAGE, parameters).all()
    return _decrypt_entries(transaction, tenant_id, bundle_id, rows)


def load_all_entries(transaction: Transaction, tenant_id: str, bundle_id: str) -> Iterator[GalleryEntry]:
    parameters = {"tenant_id": tenant_id, "bundle_id": bundle_id, "after": "", "page_size": _PAGE_SIZE}
    while rows := transaction.connection.execute(_SELECT_PAGE, parameters).all():
        yield from _decrypt_entries(transaction, tenant_id, bundle_id, rows)
        parameters["after"] = rows[-1].name


def _decrypt_entries(
    transaction: Transaction, tenant_id: str, bundle_id: str, rows: Iterable[Row[*tuple[Any, ...]]]
) -> Iterator[GalleryEntry]:
    """Skip damaged templates."""
    for row_id, speaker_id, ciphertext in rows:
        speaker, content = SpeakerRef(tenant_id, speaker_id, row_id), None
        with transaction.suppress_damage():
            content = transaction.keyring.decrypt_value(ciphertext, _build_associated_data(speaker, bundle_id))
        if content is not None:
            yield GalleryEntry(speaker, np.frombuffer(content, STORED_FLOAT))


def _build_associated_data(speaker: SpeakerRef, bundle_id: str) -> AssociatedData:
    return TEMPLATE_VECTOR.build_associated_data(speaker.tenant_id, speaker.speaker_id, speaker.row_id, bundle_id)
