import hashlib
import io

import soundfile

from tests.support.audio import make_wav
from tests.support.service import assert_problem, assert_success
from timbre.services.recognition.extraction import AudioUpload, DecodeOptions
from timbre.services.recognition.idempotency import build_idempotency_token

HEADERS = {"Idempotency-Key": "attempt-1"}


def test_retry_with_idempotency_key_returns_same_response(client):
    first = assert_success(client.enroll_speaker("cori", headers=HEADERS))
    assert assert_success(client.enroll_speaker("cori", headers=HEADERS)) == first
    assert "other audio" in assert_problem(
        client.enroll_speaker("cori", make_wav("cori", "sample-1"), headers=HEADERS), 422, "invalid_request"
    )


def test_retry_with_changed_option_is_invalid(client):
    expected = assert_success(client.enroll_speaker("john", headers=HEADERS, consent="form 1"))
    for options in ({}, {"consent": "form 2"}, {"consent": "form 1", "start": 1}):
        assert "Idempotency-Key" in assert_problem(
            client.enroll_speaker("john", headers=HEADERS, **options), 422, "invalid_request"
        )
    assert assert_success(client.enroll_speaker("john", headers=HEADERS, consent="form 1")) == expected


def test_retry_with_changed_sample_format_is_invalid(client):
    samples, sample_rate = soundfile.read(io.BytesIO(make_wav("john")), dtype="int16")

    def enroll_speaker(media_type):
        headers = HEADERS | {"Content-Type": f"{media_type};rate={sample_rate}"}
        return client.post("/v1/speakers/john/enroll", content=samples.tobytes(), headers=headers)

    expected = assert_success(enroll_speaker("audio/pcm"))
    assert "Idempotency-Key" in assert_problem(enroll_speaker("audio/L16"), 422, "invalid_request")
    assert assert_success(enroll_speaker("audio/PCM")) == expected


def test_digests_match_stored_format():
    uploads = [
        AudioUpload(io.BytesIO(b"first")),
        AudioUpload(io.BytesIO(b"second"), DecodeOptions("audio/L16;channels=2", 8000, 1, 1e-05, 3.0)),
    ]
    first_digest, second_digest = (hashlib.sha256(content).hexdigest() for content in (b"first", b"second"))
    file_records = f"('{first_digest}', None, None, None, None), ('{second_digest}', 8000, 1, 1e-05, 3.0)"

    token = build_idempotency_token("attempt-1", uploads, None)

    assert token.legacy_digest == hashlib.sha256(f"[{file_records}]".encode()).digest()
    assert token.digest == hashlib.sha256(f"[{file_records}, (1, 'PCM_16', 'BIG', 8000, 2)]".encode()).digest()
