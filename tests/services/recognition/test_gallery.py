import numpy as np
import pytest

from tests.support.audio import SPEAKERS, make_wav
from tests.support.service import assert_success
from timbre.db.repositories import templates

PROBE_WAV = make_wav("john", "sample-4")


def get_match_scores(client, audio=PROBE_WAV):
    return {
        match["speaker"]: match["score"]
        for match in assert_success(client.identify_speaker(audio, limit=1000))["matches"]
    }


def test_replica_gallery_reflects_every_change(app, client, open_app, monkeypatch):
    replica = client.create_replica_client(open_app(app.settings))
    assert get_match_scores(replica) == {}
    for speaker_name in SPEAKERS:
        assert_success(client.enroll_speaker(speaker_name))
    initial_scores = get_match_scores(replica)
    assert initial_scores.keys() == set(SPEAKERS)

    recording_id = assert_success(client.enroll_speaker("john", make_wav("john", "sample-2")))["recordings"][-1]["id"]
    assert get_match_scores(replica)["john"] == pytest.approx(
        assert_success(client.verify_speaker("john", PROBE_WAV))["score"], abs=1e-3
    )
    assert get_match_scores(replica)["john"] != pytest.approx(initial_scores["john"], abs=1e-3)
    assert_success(client.delete(f"/v1/speakers/john/recordings/{recording_id}"))
    assert_success(client.delete("/v1/speakers/ljspeech"))
    assert get_match_scores(replica) == pytest.approx(
        {name: initial_scores[name] for name in ("john", "cori")}, abs=1e-3
    )

    monkeypatch.setattr(templates, "CHANGE_LOG_LENGTH", 1)  # too short for the next two changes
    assert_success(client.delete("/v1/speakers/cori"))
    assert_success(client.enroll_speaker("ljspeech"))
    assert get_match_scores(replica) == pytest.approx(
        {name: initial_scores[name] for name in ("john", "ljspeech")}, abs=1e-3
    )


def test_float16_templates_reflect_every_change(app, client, model):
    def get_checked_float16_matrix():
        with app.services.recognition.galleries.lock_gallery(client.tenant_id) as gallery:
            float16_matrix = gallery.get_float16_templates(model.template_layout).matrix
            assert (float16_matrix == gallery.get_templates(model.template_layout).matrix.astype(np.float16)).all()
            return float16_matrix

    for index in range(18):  # exceeds the initial capacity
        assert_success(client.enroll_speaker(f"s{index}", make_wav(SPEAKERS[index % 3])))
        previous_matrix = get_checked_float16_matrix()
    assert_success(client.delete("/v1/speakers/s3"))
    assert len(get_checked_float16_matrix()) == 17
    assert not previous_matrix[17].any()


def test_evicted_gallery_is_zeroed_and_reloaded(open_app, create_database, model):
    layout = model.template_layout
    app = open_app(create_database(gallery_cache_mb=0.001))
    galleries, other_client = app.services.recognition.galleries, app.admin.create_tenant()
    assert_success(app.admin.enroll_speaker("john"))
    assert_success(other_client.enroll_speaker("cori"))
    with galleries.lock_gallery("default") as gallery:
        matrices = gallery.get_templates(layout).matrix, gallery.get_float16_templates(layout).matrix
        assert all(matrix.any() for matrix in matrices)

    assert assert_success(other_client.identify_speaker(make_wav("cori", "sample-3")))["speaker"] == "cori"

    assert not any(matrix.any() for matrix in matrices)
    assert assert_success(app.admin.identify_speaker(make_wav("john", "sample-3")))["speaker"] == "john"


def test_deleted_tenant_leaves_no_cache_entry(app, client):
    recognition = app.services.recognition
    assert_success(client.enroll_speaker("john"))
    assert_success(client.identify_speaker(make_wav("john", "sample-3")))

    assert_success(app.admin.delete(f"/v1/admin/tenants/{client.tenant_id}", params={"erase_speakers": True}))

    assert (
        client.tenant_id not in recognition.galleries.cache.list_keys() + recognition.impostor_cache.cache.list_keys()
    )
