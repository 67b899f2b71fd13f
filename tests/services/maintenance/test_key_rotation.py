"""Rotation of the encryption key."""

import pytest

from tests.support.service import ENCRYPTION_KEY, assert_success
from tests.support.storage import NEW_ENCRYPTION_KEY, PROBE, score_probe
from timbre.db.errors import EncryptionKeyError
from timbre.db.repositories import encrypted_values
from timbre.services.container import open_services
from timbre.settings import Settings

pytestmark = pytest.mark.small_bundle


def test_interrupted_rotation_requires_both_keys_and_resumes(
    create_database, open_app, inject_race_condition, monkeypatch
):
    settings = create_database(encryption_key=ENCRYPTION_KEY)
    stale_app = open_app(settings)
    assert_success(stale_app.admin.enroll_speaker("john"))
    expected = score_probe(stale_app.admin)
    with pytest.raises(EncryptionKeyError, match="no new key"):
        stale_app.services.key_rotation.rotate_key()

    upgraded_app = open_app(settings, encryption_key=f"{NEW_ENCRYPTION_KEY},{ENCRYPTION_KEY}")
    assert_success(upgraded_app.admin.enroll_speaker("cori"))
    # Until the rotation starts, a replica without the new key can decrypt every value.
    assert_success(stale_app.admin.verify_speaker("cori", PROBE))
    monkeypatch.setattr(encrypted_values, "_BATCH_SIZE", 1)
    # Fail the second value's transaction, after the first has committed.
    inject_race_condition(
        encrypted_values,
        "reencrypt_value",
        lambda: inject_race_condition(encrypted_values, "reencrypt_value", lambda: 1 / 0),
    )
    with pytest.raises(ZeroDivisionError):
        upgraded_app.services.key_rotation.rotate_key()
    assert score_probe(upgraded_app.admin) == expected
    with pytest.raises(EncryptionKeyError):
        open_app(settings, encryption_key=NEW_ENCRYPTION_KEY)

    assert upgraded_app.services.key_rotation.rotate_key() == 2 * 4 - 1
    assert score_probe(open_app(settings, encryption_key=NEW_ENCRYPTION_KEY).admin) == expected
    with pytest.raises(EncryptionKeyError):
        open_app(settings)


@pytest.mark.sqlite_only
def test_key_file_rotation_keeps_service_running_and_backups_readable(create_database, open_app, tmp_path):
    app = open_app(create_database())
    assert_success(app.admin.enroll_speaker("john"))
    expected = score_probe(app.admin)
    app.services.backup.create_backup(tmp_path / "backup")
    assert open_services(Settings(**app.settings)).key_rotation.rotate_key() == 4
    assert score_probe(app.admin) == expected
    app.services.restore.restore_backup(tmp_path / "backup", replace=True)
    assert score_probe(app.admin) == expected
