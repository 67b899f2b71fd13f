"""Request parsing and error responses that all operations share."""

import tempfile

import numpy as np
import pytest

from tests.support.audio import encode_with_soundfile, load_samples, make_wav
from tests.support.service import assert_problem, assert_success
from timbre.api import limits
from timbre.api.problems import ERROR_CODES
from timbre.services.recognition.reference import ReferenceLoader

pytestmark = pytest.mark.sqlite_only

PROBE = make_wav("john", "sample-4")
MULTIPART_HEADERS = {"Content-Type": "multipart/form-data; boundary=b"}
PART_HEADER = b'--b\r\nContent-Disposition: form-data; name="audio"\r\n\r\n'


def test_embed_returns_same_embedding_for_every_body_encoding(client):
    expected = assert_success(client.post_audio("/v1/embed", PROBE))["embedding"]
    pcm = encode_with_soundfile(load_samples("john", "sample-4"), format="RAW", endian="LITTLE")
    for request in (
        {"content": PROBE},
        {"content": iter([PROBE[:999], PROBE[999:]])},
        {"content": PROBE, "headers": {"Content-Type": "application/x-www-form-urlencoded"}},
        {"content": PART_HEADER + PROBE + b"\r\n--b--", "headers": MULTIPART_HEADERS},
        {"content": pcm, "headers": {"Content-Type": "audio/pcm; rate=16000"}},
        {"content": pcm, "headers": {"Content-Type": "audio/pcm"}, "params": {"rate": 16000}},
        {"files": {"audio": ("call.mp3", pcm, "audio/pcm;rate=16000")}},
    ):
        assert assert_success(client.post("/v1/embed", **request))["embedding"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("request_options", "expected_text"),
    [
        ({"content": PROBE, "params": {"max_false_acept": 0.001}}, "max_false_acept"),
        ({"content": PROBE, "params": [("max_false_accept", 0.001), ("max_false_accept", 0.01)]}, "twice"),
        ({"content": PROBE, "params": {"max_false_accept": "nan"}}, "max_false_accept"),
        ({"content": PROBE, "params": {"max_false_accept": 0}}, "max_false_accept"),
        ({"content": PROBE, "params": {"limit": 1001}}, "limit"),
        ({"files": {"audio": PROBE}, "data": {"max_false_accept": "0.001"}}, "options in the URL"),
        ({"files": {"file": PROBE}}, "'audio'"),
        ({"files": [("audio", PROBE)] * 2}, "exactly 1"),
        ({"content": PART_HEADER + PROBE, "headers": MULTIPART_HEADERS}, "closing boundary"),
        ({"content": b"--b\r\nnot a header\r\n\r\n", "headers": MULTIPART_HEADERS}, "malformed"),
        ({"content": PROBE, "headers": {"Content-Type": "multipart/form-data"}}, "no boundary"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_request_error_names_cause(client, request_options, expected_text):
    assert expected_text in assert_problem(client.post("/v1/identify", **request_options), 422, "invalid_request")


@pytest.mark.parametrize("name", ["a b", "a%0A", "a%00", "é", "x" * 129, "a'--"])
def test_enroll_rejects_invalid_speaker_id(client, name):
    assert_problem(client.enroll_speaker(name, PROBE), 422, "invalid_request")


def test_oversized_body_is_rejected(client):
    headers = {"Content-Length": str(limits.MAX_UPLOAD_BYTES + 1)}
    assert "128 MB" in assert_problem(client.post("/v1/embed", content=b"x", headers=headers), 413, "upload_too_large")
    assert_problem(client.post("/v1/admin/keys", content=iter([b" " * 65_000])), 413, "upload_too_large")


def test_upload_over_memory_budget_is_rejected(client, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BUFFERED_BYTES", 1.5 * len(PROBE))
    assert_problem(client.post("/v1/embed", content=PROBE * 2), 503, "overloaded")
    assert_success(client.post("/v1/embed", content=PROBE))


def test_large_upload_creates_no_temporary_file(client, monkeypatch, tmp_path):
    large_probe = encode_with_soundfile(load_samples("john"), sample_rate=48_000)
    assert len(large_probe) > 2**20
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    assert_success(client.post_audio("/v1/embed", large_probe))


def test_framework_and_internal_errors_return_problem_documents(client, monkeypatch):
    assert_problem(client.get("/v1/nothing"), 404, "not_found")
    assert_problem(client.get("/v1/identify"), 405, "method_not_allowed")
    json_headers = {"Content-Type": "application/json"}
    for body in (b"{", b"\xff", b'{"scopes": ["verify"], "name": "\\ud800"}', b'{"scopes": ["verify"], "\\ud800": 1}'):
        assert_problem(client.post("/v1/admin/keys", content=body, headers=json_headers), 422, "invalid_request")
    monkeypatch.setattr(ReferenceLoader, "load_reference", lambda *_: {}["a secret"])
    assert "secret" not in assert_problem(client.verify_speaker("john", PROBE), 500, "internal_error")


def test_json_body_requires_content_type(client):
    for headers in ({}, {"Content-Type": "application/x-www-form-urlencoded"}):
        response = client.post("/v1/admin/keys", content=b'{"scopes": ["verify"]}', headers=headers)
        assert "application/json" in assert_problem(response, 422, "invalid_request")


def test_request_id_is_echoed_only_if_valid(client):
    response = client.get("/v1/speakers/nobody", headers={"X-Request-ID": "call-7"})
    assert response.headers["X-Request-ID"] == response.json()["request_id"] == "call-7"
    assert client.get("/healthz", headers={"X-Request-ID": '"<b>'}).headers["X-Request-ID"].isalnum()


def test_openapi_has_unique_operation_ids_and_all_error_codes(client):
    document = assert_success(client.get("/openapi.json"))
    operations = [operation for methods in document["paths"].values() for operation in methods.values()]
    operation_ids = [operation["operationId"] for operation in operations]
    assert len(set(operation_ids)) == len(operation_ids)
    assert {"enroll_speaker", "verify_speaker", "identify_speaker"} <= set(operation_ids)
    described_codes = {
        code
        for operation in operations
        for response in operation["responses"].values()
        for code in response.get("content", {}).get("application/problem+json", {}).get("examples", ())
    }
    assert ERROR_CODES.keys() - described_codes == {"method_not_allowed"}


@pytest.mark.parametrize("is_multipart", [False, True])
def test_content_type_parameters_reach_decoder(client, is_multipart):
    content_type, samples = "audio/L16; rate=16000; channels=2", load_samples("john", "sample-4")
    pcm = encode_with_soundfile(np.stack([samples, samples], axis=1), format="RAW", endian="BIG")
    raw_request = {"content": pcm, "headers": {"Content-Type": content_type}}
    request = {"files": {"audio": ("call", pcm, content_type)}} if is_multipart else raw_request

    inspection = assert_success(client.post("/v1/inspect", **request))

    assert inspection["seconds"] == pytest.approx(len(samples) / 16_000, abs=0.01)


@pytest.mark.parametrize(
    ("second_file", "code"),
    [(b"not audio", "unreadable_audio"), (PROBE, "duplicate_recording")],
    ids=["unreadable", "duplicate"],
)
def test_problem_document_has_index_of_failed_file(client, second_file, code):
    problem = client.enroll_speaker("john", PROBE, second_file).json()

    assert (problem["code"], problem["file_index"]) == (code, 1)
    assert problem["detail"] == f"File 2 of 2: {problem['file_detail']}"
    assert "file_index" not in client.get("/v1/speakers/john").json()
