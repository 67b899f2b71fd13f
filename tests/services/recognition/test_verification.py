import numpy as np
import pytest

from tests.support.audio import encode_with_ffmpeg, encode_with_soundfile, load_samples, make_wav
from tests.support.service import assert_problem, assert_success
from timbre.audio import decode_audio
from timbre.core.spectrum import SAMPLE_RATE
from timbre.services.recognition.decisions import DecisionService

PROBE_WAV = make_wav("john", "sample-4")


def test_verify_accepts_target_and_rejects_impostor_with_library_score(client, bundle):
    assert_success(client.enroll_speaker("john"))
    target, nontarget = (
        assert_success(client.verify_speaker("john", PROBE_WAV)),
        assert_success(client.verify_speaker("john", make_wav("cori", "sample-1"))),
    )
    assert (target["decision"], nontarget["decision"], nontarget["reason"]) == ("accept", "reject", "score")
    assert nontarget["score"] < nontarget["threshold"]

    template = bundle.model.enroll_speaker([decode_audio(make_wav("john"))])
    expected = bundle.model.verify_speaker(template, decode_audio(PROBE_WAV))
    assert target["score"] == pytest.approx(expected.score, abs=1e-3)
    assert target["model"] == bundle.id
    assert sum(end - start for start, end in target["segments"]) == pytest.approx(target["speech_seconds"], abs=0.05)


def test_verify_and_identify_reject_replayed_enrollment(client):
    assert_success(client.enroll_speaker("john"))
    excerpt = encode_with_ffmpeg(load_samples("john")[SAMPLE_RATE + 33 : 8 * SAMPLE_RATE])
    verification, identification = (
        assert_success(client.verify_speaker("john", excerpt)),
        assert_success(client.identify_speaker(excerpt)),
    )
    assert (verification["decision"], verification["reason"]) == ("reject", "replay")
    assert (identification["speaker"], identification["reason"]) == (None, "replay")


def test_verify_returns_error_for_unknown_speaker_or_unusable_audio(client):
    assert_problem(client.verify_speaker("john", PROBE_WAV), 404, "speaker_not_found")
    assert_success(client.enroll_speaker("john"))
    assert_problem(client.verify_speaker("john", b"not audio" * 100), 422, "unreadable_audio")
    assert_problem(
        client.verify_speaker("john", encode_with_soundfile(np.zeros(2 * SAMPLE_RATE, np.float32))),
        422,
        "not_enough_speech",
    )


def test_request_can_only_lower_max_false_accept(client):
    assert_success(client.enroll_speaker("john"))
    baseline, lowered, raised = (
        assert_success(client.verify_speaker("john", PROBE_WAV, max_false_accept=rate)) for rate in (0.01, 0.0001, 0.5)
    )
    assert lowered["threshold"] > baseline["threshold"] == raised["threshold"]
    assert raised["max_false_accept"] == 0.01


def test_verify_fails_after_concurrent_erasure(client, inject_race_condition):
    assert_success(client.enroll_speaker("john"))
    inject_race_condition(DecisionService, "verify_probe", lambda: assert_success(client.delete("/v1/speakers/john")))
    assert_problem(client.verify_speaker("john", PROBE_WAV), 404, "speaker_not_found")
