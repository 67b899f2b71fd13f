"""The data and the HTTP interface of release 0.1.0, after a migration, a restore or a key rotation."""

import io
import json
import os
import zipfile

import pytest

from tests.golden.fixtures import assert_contains, read_expected
from tests.golden.support import INSTALLATION_DIRECTORY, ApiClient, Installation
from tests.support.service import assert_problem, create_empty_database

EXPECTED = read_expected("installation")
SCENARIOS = [
    f"{database}-{operation}"
    for database in ("sqlite", "postgresql")
    for operation in ("migrate", "restore", "rotate_key")
]


@pytest.fixture(scope="module", params=SCENARIOS)
def api_client(request, tmp_path_factory):
    database, operation = request.param.split("-")
    if database == "postgresql" and not os.environ.get("TIMBRE_TEST_POSTGRES_URL"):
        pytest.skip("set TIMBRE_TEST_POSTGRES_URL to a server on which the tests may create databases")
    with create_empty_database(database, tmp_path_factory.mktemp("golden")) as settings:
        installation = Installation(settings)
        if operation == "restore":
            installation.restore_backup()
        else:
            installation.copy_database()
        if operation == "rotate_key":
            installation.rotate_encryption_key()
        with installation.start_app() as app:
            yield ApiClient(app.admin.http)


@pytest.fixture(scope="module", autouse=True)
def initial_responses(api_client):
    """The responses to the recorded GET requests, before any test changes `last_used_at` or the audit trail."""
    return [api_client.request_json("GET", read["path"], read["key"]) for read in EXPECTED["reads"]]


def select_recorded_entries(audit_entries, expected_entries):
    """Drop the audit entries that were appended after the expected ones, which are sorted newest first."""
    return [entry for entry in audit_entries if entry["id"] <= expected_entries[0]["id"]]


def test_stored_records_are_unchanged(initial_responses):
    for actual, read in zip(initial_responses, EXPECTED["reads"], strict=True):
        if read["path"] == "/v1/admin/audit":
            actual = actual | {"items": select_recorded_entries(actual["items"], read["response"]["items"])}
        assert_contains(actual, read["response"], read["path"])


def test_verify_and_identify_return_recorded_decisions(api_client):
    for index, decision in enumerate(EXPECTED["decisions"]):
        actual = api_client.request_json("POST", decision["path"], decision["key"], audio_paths=[decision["audio"]])
        assert_contains(actual, decision["response"], f"decisions[{index}]")


def test_invalid_keys_remain_invalid(api_client):
    for key_name in ("replaced", "revoked", "expired", "deleted_tenant"):
        assert_problem(api_client.send_request("GET", "/v1/whoami", key_name), 401, "unauthenticated")
    assert_problem(api_client.send_request("GET", "/v1/speakers", "verify_only"), 403, "forbidden")


def test_unverifiable_speakers_remain_unverifiable(api_client):
    for key_name, speaker_id, status_code, error_code in [
        ("acme", "locked", 429, "too_many_attempts"),
        ("admin", "incomplete", 409, "not_enrolled"),
        ("admin", "erased", 404, "speaker_not_found"),
    ]:
        path = f"/v1/speakers/{speaker_id}/verify"
        response = api_client.send_request("POST", path, key_name, audio_paths=["examples/cori/sample-1.ogg"])
        assert_problem(response, status_code, error_code)


def test_idempotency_key_matches_only_original_request(api_client):
    def enroll_speaker(*audio_paths):
        headers = {"Idempotency-Key": "enroll-john"}
        path = "/v1/speakers/john/enroll"
        return api_client.send_request("POST", path, audio_paths=audio_paths, headers=headers, consent="form 17, signé")

    expected = next(read["response"] for read in EXPECTED["reads"] if read["path"] == "/v1/speakers/john")

    response = enroll_speaker("examples/john/sample-1.ogg", "examples/john/sample-4.ogg")

    assert response.status_code == 200, response.text
    assert_contains(response.json()["recordings"], expected["recordings"])
    assert_problem(enroll_speaker("examples/john/enroll.ogg"), 422, "invalid_request")


def test_export_contains_recorded_files(api_client):
    response = api_client.send_request("GET", "/v1/speakers/john/export")

    with (
        zipfile.ZipFile(io.BytesIO(response.content)) as actual,
        zipfile.ZipFile(INSTALLATION_DIRECTORY / "speaker-john.zip") as expected,
    ):
        audio_names = [name for name in expected.namelist() if name.endswith(".flac")]
        assert len(audio_names) == 2
        for name in audio_names:
            assert actual.read(name) == expected.read(name)
        assert json.loads(actual.read("vectors.json")) == json.loads(expected.read("vectors.json"))
        speaker = json.loads(actual.read("speaker.json"))
        assert_contains(speaker, json.loads(expected.read("speaker.json")) | {"last_used_at": speaker["last_used_at"]})
        entries, expected_entries = (
            [json.loads(line) for line in archive.read("audit.jsonl").splitlines()] for archive in (actual, expected)
        )
        assert_contains(select_recorded_entries(entries, expected_entries), expected_entries)


def test_openapi_keeps_operation_ids_and_schema_names(api_client):
    expected = read_expected("openapi")

    document = api_client.request_json("GET", "/openapi.json")

    operation_ids = {
        f"{method.upper()} {path}": operation["operationId"]
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
    }
    assert_contains(operation_ids, expected["operation_ids"])
    for schema_name, property_names in expected["schemas"].items():
        properties = document["components"]["schemas"][schema_name].get("properties", {})
        assert set(property_names) <= properties.keys(), schema_name
