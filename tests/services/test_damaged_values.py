"""A value that cannot be decrypted affects only the speaker who owns it."""

import io
import json
import zipfile

import pytest
from sqlalchemy import select

from tests.support.audio import make_wav
from tests.support.service import ENCRYPTION_KEY, assert_problem, assert_success
from tests.support.storage import NEW_ENCRYPTION_KEY
from timbre.db.tables import embeddings, recordings, speakers, templates
from timbre.services.container import create_services, open_services
from timbre.services.recognition.gallery import GalleryCache
from timbre.settings import Settings

COLUMNS = [templates.c.vector, embeddings.c.vector, recordings.c.fingerprint, recordings.c.audio]
CORRUPTIONS = {
    "flipped_bit": lambda value: value[:-1] + bytes([value[-1] ^ 1]),
    "truncated": lambda value: value[:12],
    "empty": lambda value: b"",
    "unknown_key_id": lambda value: value[:1] + bytes(8) + value[9:],
}


def corrupt_speaker(app, client, speaker_id, columns=COLUMNS, corruption="flipped_bit"):
    with app.services.database.begin_transaction() as transaction:
        row_id = transaction.connection.scalar(
            select(speakers.c.number).filter_by(tenant_id=client.tenant_id, name=speaker_id)
        )
        for column in columns:
            for value in transaction.connection.scalars(select(column).filter_by(speaker_number=row_id)).all():
                update = column.table.update().where(column == value)
                transaction.connection.execute(update.values({column: CORRUPTIONS[corruption](value)}))


def identify_speaker(client, speaker_name):
    return assert_success(client.identify_speaker(make_wav(speaker_name, "sample-3")))["speaker"]


@pytest.mark.parametrize(
    ("columns", "corruption"),
    [*(([column], "flipped_bit") for column in COLUMNS), *((COLUMNS, name) for name in list(CORRUPTIONS)[1:])],
    ids=[*map(str, COLUMNS), *list(CORRUPTIONS)[1:]],
)
def test_damaged_value_does_not_affect_other_speakers(app, client, columns, corruption):
    for speaker_id in ("cori", "john", "ljspeech"):
        assert_success(client.enroll_speaker(speaker_id))
    corrupt_speaker(app, client, "cori", columns, corruption)

    assert identify_speaker(client, "john") == "john"
    assert assert_success(client.verify_speaker("john", make_wav("john", "sample-3")))["decision"] == "accept"
    assert_success(client.delete("/v1/speakers/ljspeech"))
    assert identify_speaker(client, "ljspeech") is None
    assert [speaker["id"] for speaker in assert_success(client.get("/v1/speakers"))["items"]] == ["cori", "john"]
    assert zipfile.ZipFile(io.BytesIO(client.get("/v1/speakers/cori/export").content)).testzip() is None

    assert_success(client.delete("/v1/speakers/cori"))
    assert_success(client.enroll_speaker("cori"))
    assert identify_speaker(client, "cori") == "cori"


def test_damaged_value_is_counted_and_logged_without_speaker_id(app, client, caplog):
    assert_success(client.enroll_speaker("john"))
    corrupt_speaker(app, client, "john", [templates.c.vector], "truncated")

    assert identify_speaker(client, "john") is None
    assert "enroll again" in assert_problem(
        client.verify_speaker("john", make_wav("john", "sample-3")), 500, "encryption_key"
    )

    assert f"voices.vector in row {client.tenant_id}/" in caplog.text and "john" not in caplog.text
    assert 'timbre_damaged_values_total{column="voices.vector"}' in client.get("/metrics").text


def test_identify_never_accepts_speaker_with_damaged_fingerprint(app, client):
    assert_success(client.enroll_speaker("john"))
    corrupt_speaker(app, client, "john", [recordings.c.fingerprint])

    assert_problem(client.identify_speaker(make_wav("john")), 500, "encryption_key")
    assert identify_speaker(client, "cori") is None


def test_export_lists_damaged_values(app, client):
    recording_id = assert_success(client.enroll_speaker("john"))["recordings"][0]["id"]
    corrupt_speaker(app, client, "john")

    archive = zipfile.ZipFile(io.BytesIO(client.get("/v1/speakers/john/export").content))

    assert json.loads(archive.read("damaged.json")) == {"vectors": [recording_id], "audio": [recording_id]}


def test_erase_recording_skips_damaged_embedding(app, client):
    recording_id = assert_success(client.enroll_speaker("john", make_wav("john"), make_wav("john", "sample-1")))[
        "recordings"
    ][1]["id"]
    corrupt_speaker(app, client, "john", [embeddings.c.vector])

    assert_success(client.delete(f"/v1/speakers/john/recordings/{recording_id}"))

    assert assert_success(client.get("/v1/speakers/john"))["status"] == "enrolling"


def test_failed_gallery_refresh_does_not_skip_purge(create_database, monkeypatch):
    services, purge_calls = open_services(Settings(**create_database())), []
    monkeypatch.setattr(services.database, "purge_deleted_data", lambda: purge_calls.append(True))
    monkeypatch.setattr(GalleryCache, "refresh_galleries", lambda *_: 1 / 0)

    with pytest.raises(ZeroDivisionError):
        services.cleanup.run_erasure_cleanup("default")

    assert purge_calls


def test_rotation_backup_and_restore_skip_damaged_values(open_app, create_database, tmp_path, caplog):
    stale_replica = open_app(create_database(encryption_key=ENCRYPTION_KEY))
    app = open_app(stale_replica.settings, encryption_key=f"{NEW_ENCRYPTION_KEY},{ENCRYPTION_KEY}")
    for speaker_id, corruption in (("cori", "unknown_key_id"), ("ljspeech", "truncated")):
        assert_success(app.admin.enroll_speaker(speaker_id))
        corrupt_speaker(app, app.admin, speaker_id, corruption=corruption)
    assert_success(app.admin.enroll_speaker("john"))

    assert app.services.key_rotation.rotate_key() == len(COLUMNS)
    assert_problem(
        stale_replica.admin.identify_speaker(make_wav("john", "sample-3")), 500, "encryption_key"
    )  # a missing key is no damage
    app.services.backup.create_backup(tmp_path / "backup")
    app.services.restore.restore_backup(tmp_path / "backup", replace=True)
    settings = create_database(encryption_key=NEW_ENCRYPTION_KEY)
    create_services(Settings(**settings)).restore.restore_backup(tmp_path / "backup", replace=False)

    assert "default/cori, default/ljspeech" in caplog.text
    assert identify_speaker(app.admin, "john") == identify_speaker(open_app(settings).admin, "john") == "john"
