import io
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.audio import PROBE_NAMES, encode_with_soundfile, make_wav
from tests.support.service import assert_success, wait_until
from timbre.audio import decode_audio
from timbre.core.spectrum import SAMPLE_RATE
from timbre.engine.model import Model
from timbre.services.metrics import Metrics
from timbre.services.recognition import extraction
from timbre.services.recognition.extraction import AudioExtractor, AudioUpload, ProbeTask
from timbre.services.recognition.verification import VerificationRequest

REQUESTS = [
    *(
        (speaker_id, make_wav(speaker_name, name))
        for speaker_id in ("john", "cori")
        for speaker_name in ("john", "cori")
        for name in PROBE_NAMES[:2]
    ),
    ("unknown", make_wav("john", PROBE_NAMES[0])),
    ("john", b"not audio" * 100),
    ("john", encode_with_soundfile(np.zeros(2 * SAMPLE_RATE, np.float32))),
    ("john", make_wav("john")),
]


@pytest.mark.parametrize(("max_batch_seconds", "is_split"), [(600, False), (10, True)])
def test_batched_results_equal_individual_results(app, client, open_app, monkeypatch, max_batch_seconds, is_split):
    replica = open_app(app.settings, threads=1, lockout_attempts=0)
    client = client.create_replica_client(replica)
    for speaker_id in ("john", "cori"):
        assert_success(client.enroll_speaker(speaker_id))
    expected_bodies = [client.verify_speaker(*request).json() for request in REQUESTS]

    process_batch, all_queued, batch_sizes, requests = AudioExtractor.process_batch, threading.Event(), [], []

    def process_delayed_batch(*arguments):
        all_queued.wait(60)
        batch_sizes.append(len(outcomes := process_batch(*arguments)))
        return outcomes

    def record_request(*arguments, **options):
        requests.append(request := VerificationRequest(*arguments, **options))
        return request

    monkeypatch.setattr(AudioExtractor, "process_batch", process_delayed_batch)
    monkeypatch.setattr("timbre.api.routes.recognition.VerificationRequest", record_request)
    monkeypatch.setattr(extraction, "_MAX_BATCH_SAMPLES", max_batch_seconds * SAMPLE_RATE)
    with ThreadPoolExecutor(len(REQUESTS)) as executor:
        futures = [executor.submit(client.verify_speaker, *request) for request in REQUESTS]
        wait_until(lambda: len(requests) == len(REQUESTS))
        assert_success(client.get("/healthz"))  # the event loop has now queued the last request
        all_queued.set()

    assert sum(batch_sizes) == len(REQUESTS)
    assert (max(batch_sizes) < len(REQUESTS)) == is_split
    assert {body.get("code") or body["reason"] for body in expected_bodies} == {
        *("score", "replay", "speaker_not_found", "unreadable_audio", "not_enough_speech")
    }
    fields = "code", "decision", "reason", "score", "threshold", "speech_seconds"
    for future, expected in zip(futures, expected_bodies, strict=True):
        actual = future.result().json()
        assert [actual.get(name) for name in fields] == pytest.approx([expected.get(name) for name in fields], abs=0.01)


def test_extraction_error_affects_only_its_request(bundle, monkeypatch):
    files = [make_wav("john", name) for name in ("enroll", *PROBE_NAMES[:2])]
    extract_embeddings = Model.extract_embeddings

    def reject_long_utterances(model, utterances):
        if any(utterance.quality.speech_seconds > 10 for utterance in utterances):
            raise MemoryError
        return extract_embeddings(model, utterances)

    def create_task(content):
        return ProbeTask(bundle, AudioUpload(io.BytesIO(content)), lambda probe: probe.utterance.samples)

    monkeypatch.setattr(Model, "extract_embeddings", reject_long_utterances)
    error, *results = AudioExtractor(Metrics()).process_batch(iter(files), create_task)

    assert isinstance(error, MemoryError)
    np.testing.assert_equal(results, [decode_audio(content).channels[0] for content in files[1:]])
