"""Migration and validation at startup."""

import shutil

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.support.service import assert_success
from tests.support.storage import NEW_ENCRYPTION_KEY, score_probe
from timbre.db.errors import EncryptionKeyError, NewerSchema
from timbre.db.tables import metadata
from timbre.errors import TimbreError
from timbre.resources import SHIPPED_BUNDLE
from timbre.services.container import open_services
from timbre.settings import Settings, load_settings


def test_migrations_create_declared_schema(app):
    with app.services.database.open_connection() as transaction:
        assert compare_metadata(MigrationContext.configure(transaction.connection), metadata) == []


def test_startup_rejects_newer_schema(create_database, open_app):
    app = open_app(create_database())
    with app.services.database.begin_transaction() as transaction:
        transaction.connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(NewerSchema, match="newer Timbre"):
        open_app(app.settings)


def test_model_is_reloaded_from_database_after_file_corruption(create_database, open_app, tmp_path):
    app = open_app(create_database(model=shutil.copytree(SHIPPED_BUNDLE, tmp_path / "model")))
    assert_success(app.admin.enroll_speaker("john"))
    expected = score_probe(app.admin)
    shutil.rmtree(tmp_path / "model")
    next(app.settings["data_dir"].glob("models/*/*.safetensors")).write_bytes(b"damaged")
    assert score_probe(open_app(app.settings).admin) == expected


def test_startup_rejects_wrong_or_missing_encryption_key(app, backend, tmp_path):
    with pytest.raises(EncryptionKeyError, match="TIMBRE_ENCRYPTION_KEY is not that key"):
        open_services(Settings(**app.settings | {"encryption_key": NEW_ENCRYPTION_KEY}))
    overrides = {"data_dir": tmp_path, "encryption_key": None}
    if backend == "sqlite":
        overrides["database_url"] = str(app.services.database.engine.url)
    with pytest.raises(EncryptionKeyError, match="TIMBRE_ENCRYPTION_KEY"):
        open_services(Settings(**app.settings | overrides))
    assert not list(tmp_path.iterdir())


@pytest.mark.sqlite_only
def test_database_and_key_file_have_owner_only_permissions(app):
    for name in ("encryption.key", "timbre.db", "timbre.db-wal"):
        assert (app.settings["data_dir"] / name).stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("name", "value"),
    [("ADMIN_KEY", "hunter2"), ("MAX_FALSE_ACCEPT", "1%"), ("ENCRYPTION_KEY", "hunter2"), ("DATABASE_URL", "hunter2")],
)
def test_invalid_setting_error_names_variable_without_value(monkeypatch, tmp_path, name, value):
    monkeypatch.setenv("TIMBRE_DATA_DIR", str(tmp_path))
    monkeypatch.setenv(f"TIMBRE_{name}", value)
    with pytest.raises(TimbreError, match=f"TIMBRE_{name}") as error_info:
        open_services(load_settings())
    assert value not in str(error_info.value)
