"""Connection poolers, multi-host URLs and SQLite's checkpoint lock."""

import os
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import FileLock, Timeout
from sqlalchemy import event, make_url

from tests.support.audio import make_wav
from tests.support.service import assert_success, wait_until
from timbre.db.database import open_database
from timbre.db.encryption import Keyring
from timbre.settings import InvalidSettings, Settings


@pytest.fixture
def pooled_settings(create_database, tmp_path):
    executable = shutil.which("pgbouncer")
    if executable is None:
        pytest.skip("pgbouncer is not installed")
    settings = create_database()
    url = make_url(settings["database_url"])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    password = f" password={url.password}" if url.password else ""
    configuration_path, log_path = tmp_path / "pgbouncer.ini", tmp_path / "pgbouncer.log"
    configuration_path.write_text(
        f"[databases]\n* = host={url.host} port={url.port or 5432} user={url.username}{password}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        + ("user = nobody\n" if os.geteuid() == 0 else "")  # PgBouncer refuses to run as root
        + ("max_prepared_statements = 0\n" if get_pgbouncer_version(executable) >= (1, 21) else "")
    )
    with log_path.open("w") as log, subprocess.Popen([executable, configuration_path], stderr=log) as process:
        try:
            wait_until(lambda: "process up" in log_path.read_text() or process.poll() is not None)
            assert process.poll() is None, log_path.read_text()
            yield settings | {"database_url": url.set(host="127.0.0.1", port=port).render_as_string(False)}
        finally:
            process.kill()


def get_pgbouncer_version(executable):
    version = subprocess.check_output([executable, "--version"], text=True).split()[1]
    return tuple(map(int, version.split(".")[:2]))


def connect_database(**fields):
    settings = Settings(**fields)
    return open_database(settings, Keyring(settings))


@pytest.mark.postgresql_only
def test_service_works_through_pgbouncer_in_transaction_mode(pooled_settings, open_app, tmp_path):
    app = open_app(pooled_settings)
    assert_success(app.admin.enroll_speaker("john"))
    with ThreadPoolExecutor(4) as pool:
        speakers = list(pool.map(lambda _: assert_success(app.admin.get("/v1/speakers/john")), range(60)))
    assert {speaker["status"] for speaker in speakers} == {"enrolled"}
    app.services.backup.create_backup(tmp_path / "backup")
    app.services.restore.restore_backup(tmp_path / "backup", replace=True)
    assert assert_success(app.admin.verify_speaker("john", make_wav("john", "sample-4")))["decision"] == "accept"


@pytest.mark.postgresql_only
def test_multi_host_url_skips_unreachable_host(create_database):
    settings = create_database()
    with socket.socket() as unreachable:  # bound but not listening, so connections are refused
        unreachable.bind(("127.0.0.1", 0))
        url = settings["database_url"].replace("@", f"@127.0.0.1:{unreachable.getsockname()[1]},")
        database = connect_database(**settings | {"database_url": url})
        with database.begin_transaction() as transaction:
            assert (
                transaction.connection.exec_driver_sql("SELECT current_database()").scalar() == url.rpartition("/")[2]
            )
            assert "target_session_attrs=read-write" in transaction.connection.connection.driver_connection.info.dsn
        database.close()


def test_multi_host_url_with_invalid_port_is_rejected(tmp_path):
    with pytest.raises(InvalidSettings, match="TIMBRE_DATABASE_URL"):
        connect_database(data_dir=tmp_path, database_url="postgresql://user@first:port,second:5432/timbre")


def test_checkpoint_and_commit_hold_the_interprocess_lock(tmp_path):
    database, lock_states = connect_database(data_dir=tmp_path), []

    def record_lock_state(*_):
        try:
            with FileLock(tmp_path / "timbre.db-lock", timeout=0):
                lock_states.append("free")
        except Timeout:
            lock_states.append("held")

    event.listen(database.engine, "before_cursor_execute", record_lock_state)
    event.listen(database.engine, "commit", record_lock_state)
    with database.begin_nondurable_transaction() as transaction:
        transaction.connection.exec_driver_sql("CREATE TABLE example (value)")
    assert database.purge_deleted_data()
    assert set(lock_states) == {"held"}
    database.close()
