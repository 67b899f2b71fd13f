"""`timbre serve` and the administration commands, as real processes."""

import http.client
import json
import os
import re
import signal
import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from tests.support.audio import make_wav
from tests.support.service import (
    ADMIN_KEY,
    ENCRYPTION_KEY,
    ApiClient,
    assert_problem,
    assert_success,
    run_timbre,
    wait_until,
)
from timbre.cli import main
from timbre.services.recognition.embedding import EmbeddingService

PROBE = make_wav("john", "sample-4")


def open_partial_upload(server, url, key=ADMIN_KEY):
    """Return an accepted connection on which only the first half of PROBE has been sent."""
    connection = http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=60)
    connection.request("GET", "/healthz")
    connection.getresponse().read()
    headers = {"Authorization": f"Bearer {key}", "Content-Length": str(len(PROBE))}
    connection.request("POST", url, PROBE[: len(PROBE) // 2], headers)
    return connection


def read_metric(client, name, **labels):
    samples = [
        item for family in text_string_to_metric_families(client.get("/metrics").text) for item in family.samples
    ]
    return sum(item.value for item in samples if item.name == name and labels.items() <= item.labels.items())


def test_serve_prints_admin_key_once_and_keeps_speakers_after_restart(create_database, start_server):
    settings = create_database(admin_key=None)
    first = start_server(settings).wait_until_ready()
    (key,) = re.findall(r"timbre_[\w-]{43}", first.log_path.read_text())
    assert_success(ApiClient(first.admin.http, key).enroll_speaker("john"))

    in_flight = open_partial_upload(first, "/v1/speakers/john/verify", key)
    assert_success(first.admin.get("/healthz"))
    first.process.terminate()
    wait_until(lambda: socket.socket().connect_ex(("127.0.0.1", urlsplit(first.url).port)))
    in_flight.send(PROBE[len(PROBE) // 2 :])
    result = json.load(in_flight.getresponse())
    assert result["decision"] == "accept"
    assert first.process.wait(60) == 0

    second = start_server(settings).wait_until_ready()
    assert assert_success(ApiClient(second.admin.http, key).verify_speaker("john", PROBE)) == result
    assert key not in second.log_path.read_text()


def test_concurrent_replicas_share_speakers_and_sum_worker_metrics(create_database, start_server, backend, tmp_path):
    settings = create_database()
    replica_settings = {"data_dir": tmp_path} if backend == "postgresql" else {}
    servers = [start_server(settings, "--workers", 2), start_server(settings | replica_settings)]
    multiprocess_client, single_process_client = (server.wait_until_ready().admin for server in servers)
    assert (
        len(assert_success(single_process_client.get("/v1/admin/audit"))["items"]) == 1
    )  # the admin key, created once

    assert_success(single_process_client.enroll_speaker("john"))
    close_headers = {"Connection": "close"}

    def collect_worker_pids():
        assert assert_success(multiprocess_client.identify_speaker(PROBE, headers=close_headers))["speaker"] == "john"
        lines = [line for line in servers[0].read_log_records() if line.get("operation") == "identify_speaker"]
        return {line["process"] for line in lines}

    wait_until(lambda: len(collect_worker_pids()) == 2)
    worker_pid = collect_worker_pids().pop()
    identification_count = len(
        assert_success(single_process_client.get("/v1/admin/audit", params={"action": "identify", "limit": 1000}))[
            "items"
        ]
    )
    os.kill(worker_pid, signal.SIGKILL)
    wait_until(lambda: any("Starting another" in line["message"] for line in servers[0].read_log_records()))

    assert_success(single_process_client.delete("/v1/speakers/john"))
    assert assert_success(multiprocess_client.identify_speaker(PROBE, headers=close_headers))["matches"] == []
    assert_problem(multiprocess_client.verify_speaker("john", PROBE), 404, "speaker_not_found")
    assert read_metric(multiprocess_client, "timbre_decisions_total", decision="accept") == identification_count
    assert read_metric(multiprocess_client, "timbre_score_count") == identification_count
    assert read_metric(multiprocess_client, "timbre_stage_seconds_count", stage="decode") == identification_count + 1
    assert read_metric(multiprocess_client, "timbre_refusals_total", code="speaker_not_found") == 1
    assert servers[0].stop_process() == 0


@pytest.mark.sqlite_only
def test_stalled_upload_times_out_and_log_contains_no_secrets(create_database, start_server):
    server = start_server(create_database(upload_timeout_seconds=0.5, encryption_key=ENCRYPTION_KEY)).wait_until_ready()
    assert open_partial_upload(server, "/v1/embed", "a-wrong-key-for-this-test").getresponse().status == 401
    assert (
        json.load(open_partial_upload(server, "/v1/speakers/private-name/enroll").getresponse())["code"]
        == "upload_timeout"
    )
    with (
        socket.create_connection(("127.0.0.1", urlsplit(server.url).port)) as connection,
        pytest.raises(ConnectionError),
    ):
        connection.sendall(b"GET /healthz HTTP/1.1\r\nPadding: " + b"x" * 50_000_000)
    open_partial_upload(server, "/v1/speakers/private-name/enroll").close()
    wait_until(lambda: any(line.get("status") == 499 for line in server.read_log_records()))
    assert assert_success(server.admin.get("/v1/speakers"))["items"] == []

    response = server.admin.post_audio("/v1/embed", PROBE)
    server.admin.get(f"/v1/{ADMIN_KEY}", params={"key": ADMIN_KEY})
    server.stop_process()
    text = server.log_path.read_text()
    assert len(server.read_log_records()) == len(text.splitlines())
    (line,) = (line for line in server.read_log_records() if line.get("request_id") == response.headers["X-Request-ID"])
    assert (line["operation"], line["status"], line["key_id"]) == ("embed_recording", 200, "admin")
    for secret in (ADMIN_KEY, ENCRYPTION_KEY, "a-wrong-key", "private-name", str(response.json()["embedding"][0])):
        assert secret not in text


@pytest.mark.sqlite_only
def test_full_queue_returns_overloaded_while_health_checks_succeed(app, client, open_app, monkeypatch):
    replica_client, release, embed_recording = (
        client.create_replica_client(open_app(app.settings, threads=1, queue_size=2)),
        threading.Event(),
        EmbeddingService.embed_recording,
    )
    monkeypatch.setattr(
        EmbeddingService, "embed_recording", lambda *arguments: release.wait(60) and embed_recording(*arguments)
    )
    with ThreadPoolExecutor(30) as pool:
        futures = [pool.submit(replica_client.post_audio, "/v1/embed", PROBE) for _ in range(30)]
        try:
            wait_until(lambda: sum(item.done() for item in futures) == 27)
            for url in ("/healthz", "/readyz", "/v1/speakers"):
                assert_success(replica_client.get(url))
        finally:
            release.set()
    outcomes = Counter((item.result().json().get("code"), item.result().headers.get("Retry-After")) for item in futures)
    assert outcomes == {(None, None): 3, ("overloaded", "1"): 27}
    assert_success(replica_client.post_audio("/v1/embed", PROBE))


@pytest.mark.sqlite_only
def test_startup_error_is_reported_in_one_line(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        in_use = run_timbre(app.settings, "serve", "--port", listener.getsockname()[1])
    wrong_key = run_timbre(app.settings | {"encryption_key": ENCRYPTION_KEY}, "serve", "--port", 0)
    for result, expected_text in ((in_use, "--port"), (wrong_key, "original encryption key")):
        assert (result.returncode, result.stderr.count("\n")) == (2, 1)
        assert expected_text in result.stderr


@pytest.mark.sqlite_only
def test_commands_replace_admin_key_rotate_key_and_restore_backup(create_database, open_app, tmp_path):
    def run_command(*arguments):
        variables = {"TIMBRE_DATA_DIR": str(app.settings["data_dir"])}
        return CliRunner().invoke(main, list(map(str, arguments)), env=variables, catch_exceptions=False)

    app = open_app(create_database())
    admin = ApiClient(app.admin.http, run_command("keys", "create", "--scope", "all").stdout.strip())
    run_command("keys", "revoke", "admin")
    assert_problem(app.admin.get("/v1/whoami"), 401, "unauthenticated")
    assert sorted(key["status"] for key in json.loads(run_command("keys", "list", "--json").stdout)) == [
        "active",
        "revoked",
    ]

    assert_success(admin.enroll_speaker("john"))
    assert "4 value(s)" in run_command("rotate-key").stdout
    assert "1 speaker(s)" in run_command("backup", tmp_path / "backup").stdout
    assert run_command("backup", tmp_path / "backup").exit_code == 2
    assert run_command("backup", app.settings["data_dir"] / "timbre.db", "--force").exit_code == 2
    assert_success(admin.enroll_speaker("cori"))
    assert "2 speaker(s)" in run_command("backup", tmp_path / "backup", "--force").stdout
    assert_success(admin.delete("/v1/speakers/cori"))
    assert_success(admin.enroll_speaker("ljspeech"))
    assert run_command("restore", tmp_path / "backup", "--replace").exit_code == 0
    assert assert_success(admin.verify_speaker("john", PROBE))["decision"] == "accept"
    assert [speaker["id"] for speaker in assert_success(admin.get("/v1/speakers"))["items"]] == ["john"]
