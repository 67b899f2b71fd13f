import json
import shutil
import socket
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from tests.support.audio import SPEAKERS, encode_with_soundfile, get_example_path, load_samples
from tests.support.service import assert_success
from timbre.cli import main
from timbre.client import bulk


@pytest.fixture
def run_command(shared_server, server_client):
    def invoke_command(*arguments, **variables):
        environment = {"TIMBRE_URL": shared_server.url, "TIMBRE_KEY": server_client.key} | variables
        return CliRunner().invoke(main, list(map(str, arguments)), env=environment, catch_exceptions=False)

    return invoke_command


@pytest.fixture
def corpus_directory(tmp_path):
    for speaker_name in SPEAKERS:
        (tmp_path / speaker_name).mkdir()
        for name in ("enroll", "sample-1"):
            shutil.copy(get_example_path(speaker_name, name), tmp_path / speaker_name)
    return tmp_path


def count_recordings(server_client):
    return {
        speaker["id"]: len(speaker["recordings"])
        for speaker in assert_success(server_client.get("/v1/speakers"))["items"]
    }


def test_exit_status_follows_decision(run_command):
    empty_gallery = run_command("identify", get_example_path("john", "sample-2"))
    assert (empty_gallery.exit_code, empty_gallery.stdout) == (1, "reject: unknown (nobody is enrolled)\n")
    assert "more speech" in run_command("enroll", "john", get_example_path("john", "sample-1")).stdout
    assert run_command("enroll", "john", get_example_path("john"), "--consent", "form-1").stdout.startswith(
        "john: enrolled"
    )

    accepted = run_command("verify", "john", get_example_path("john", "sample-2"), "--json")
    assert (accepted.exit_code, json.loads(accepted.stdout)["decision"]) == (0, "accept")
    assert run_command("verify", "john", get_example_path("cori", "sample-2")).exit_code == 1
    assert "replay" in run_command("verify", "john", get_example_path("john")).stdout
    identified = run_command("identify", get_example_path("john", "sample-2"))
    assert (identified.exit_code, identified.stdout.startswith("accept: john")) == (0, True)


def test_enroll_sends_headerless_audio_and_punctuated_ids(run_command, server_client, tmp_path):
    (tmp_path / "call").write_bytes(encode_with_soundfile(load_samples("john"), 8000, "ULAW", "RAW"))
    for speaker in ("a..", "a+b@c.d"):
        assert (
            run_command("enroll", speaker, tmp_path / "call", "--content-type", "audio/PCMU", "--end", 5).exit_code == 0
        )
    assert count_recordings(server_client) == {"a..": 1, "a+b@c.d": 1}


def test_error_prints_cause_and_exits_with_2(run_command, shared_server):
    audio = get_example_path("john", "sample-1")
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        no_service = run_command("verify", "john", audio, "--url", f"127.0.0.1:{unused_socket.getsockname()[1]}")
    for result, cause in (
        (no_service, "timbre serve"),
        (run_command("verify", "john", audio), "no speaker 'john'"),
        (run_command("verify", "a/b", audio), "not a valid speaker id"),
        (run_command("verify", "john", audio, TIMBRE_KEY="wrong"), "not known"),
        (run_command("verify", "john", audio, TIMBRE_KEY="clé"), "characters"),
        (run_command("verify", "john", audio, TIMBRE_KEY=None), "TIMBRE_KEY"),
        (run_command("verify", "john", audio, "--url", "http://127.0.0.1:port"), "not a valid URL"),
        (run_command("enroll", "john", __file__), "audio"),
        (run_command("enroll", "john"), "ID and then FILE"),
    ):
        assert (result.exit_code, cause in result.stderr.splitlines()[-1]) == (2, True), result.output


def test_enroll_corpus_skips_failed_files_and_resumes(run_command, server_client, corpus_directory):
    (corpus_directory / "john" / "broken.wav").write_bytes(b"not audio")
    (corpus_directory / "cori" / "enroll.ogg").rename(corpus_directory / "later")
    shutil.copytree(corpus_directory / "ljspeech", corpus_directory / "Mary Ann")
    first = run_command("enroll", corpus_directory, "--json")
    report = json.loads(first.stdout)
    assert (first.exit_code, report["enrolled"], report["refused"]) == (1, 2, 1)
    assert list(report["speech_seconds_needed"]) == ["cori"]
    assert sorted((failure["speaker"], failure["code"]) for failure in report["refusals"]) == [
        *2 * [("Mary Ann", "invalid_request")],
        ("john", "unreadable_audio"),
    ]
    assert not any(failure["detail"].startswith("File ") for failure in report["refusals"])
    assert json.loads(run_command("enroll", corpus_directory, "--json").stdout) == report
    assert "broken.wav\tunreadable_audio" in run_command("enroll", corpus_directory).stdout

    (corpus_directory / "later").rename(corpus_directory / "cori" / "enroll.ogg")
    (corpus_directory / "john" / "broken.wav").unlink()
    shutil.rmtree(corpus_directory / "Mary Ann")
    last = run_command("enroll", corpus_directory, "--skip-enrolled")
    assert (last.exit_code, last.stdout) == (0, "3 speaker(s): 1 enrolled, 2 skipped. 0 recording(s) refused.\n")
    assert count_recordings(server_client) == dict.fromkeys(SPEAKERS, 2)


def test_enroll_manifest_supports_segments_and_multiple_batches(
    run_command, server_client, corpus_directory, monkeypatch
):
    monkeypatch.setattr(bulk, "_MAX_FILE_COUNT", 1)
    (corpus_directory / "list.csv").write_text(
        "speaker;path;start;end\n"
        "a;john/enroll.ogg;0;6\na;john/enroll.ogg;7;14\na;john/gone.ogg;;\n"
        "b;cori/enroll.ogg;;\nb;cori/sample-1.ogg;;\n"
    )
    report = json.loads(run_command("enroll", corpus_directory / "list.csv", "--json").stdout)
    assert [failure["file"] for failure in report["refusals"]] == [str(corpus_directory / "john" / "gone.ogg")]
    assert count_recordings(server_client) == {"a": 2, "b": 2}


def test_enroll_corpus_rejects_directory_with_two_speakers(run_command, server_client, corpus_directory):
    shutil.copy(get_example_path("cori"), corpus_directory / "john" / "sample-1.ogg")
    report = json.loads(run_command("enroll", corpus_directory, "--json").stdout)
    assert {failure["code"] for failure in report["refusals"]} == {"inconsistent_recordings"}
    assert "john" not in count_recordings(server_client)


def test_enroll_corpus_stops_on_missing_scope(run_command, server_client, corpus_directory):
    result = run_command("enroll", corpus_directory, TIMBRE_KEY=server_client.create_key("verify").key)
    assert (result.exit_code, "scope 'enroll'" in result.stderr) == (2, True)


def test_enroll_corpus_retries_after_rate_limit(
    run_command, shared_server, server_client, corpus_directory, monkeypatch
):
    limited_client = shared_server.admin.create_key("enroll", tenant=server_client.tenant_id, requests_per_minute=1)
    delays = []

    def remove_rate_limit(seconds):
        delays.append(seconds)
        assert_success(
            shared_server.admin.patch(f"/v1/admin/keys/{limited_client.key_id}", json={"requests_per_minute": 0})
        )

    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=remove_rate_limit))
    assert run_command("enroll", corpus_directory, "--jobs", 1, TIMBRE_KEY=limited_client.key).exit_code == 0
    assert len(delays) == 1
