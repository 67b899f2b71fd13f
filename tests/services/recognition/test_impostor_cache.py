import pytest

from tests.support.audio import encode_with_soundfile, make_wav, synthesize_utterance
from tests.support.service import assert_success

PROBE_WAV = make_wav("john", "sample-4")


def test_similar_speakers_raise_threshold_in_their_tenant_only(app, client, open_app):
    def get_threshold(api_client):
        verification = assert_success(api_client.verify_speaker("john", probe))
        [match] = (
            each
            for each in assert_success(api_client.identify_speaker(probe, limit=100))["matches"]
            if each["speaker"] == "john"
        )
        comparison = assert_success(api_client.post_audio("/v1/compare", make_wav("john"), probe))
        assert [match["threshold"], comparison["threshold"]] == pytest.approx(2 * [verification["threshold"]], abs=1e-3)
        return verification["threshold"]

    replica = client.create_replica_client(open_app(app.settings, lockout_attempts=0))
    probe, *similar_recordings = (
        encode_with_soundfile(synthesize_utterance(1 + 3 * index, 0, seconds=12)) for index in range(13)
    )
    assert_success(client.enroll_speaker("john"))
    baseline = get_threshold(replica)
    for index, recording in enumerate(similar_recordings):
        assert_success(client.enroll_speaker(f"similar-{index}", recording))
    assert get_threshold(replica) > baseline + 0.5

    other_tenant = app.admin.create_tenant()
    assert_success(other_tenant.enroll_speaker("john"))
    assert get_threshold(other_tenant) == pytest.approx(baseline)
    for index in range(len(similar_recordings)):
        assert_success(client.delete(f"/v1/speakers/similar-{index}"))
    assert get_threshold(replica) == pytest.approx(baseline)


def test_duplicate_templates_do_not_raise_threshold(client):
    assert_success(client.enroll_speaker("john"))
    baseline = assert_success(client.verify_speaker("john", PROBE_WAV))["threshold"]
    for index in range(10):
        assert_success(client.enroll_speaker(f"copy-{index}", make_wav("john")))
    assert assert_success(client.verify_speaker("john", PROBE_WAV))["threshold"] == baseline


def test_clear_entries_zeroes_cached_templates_but_not_copies(isolated_app, bundle):
    assert_success(isolated_app.admin.enroll_speaker("john"))
    impostor_cache = isolated_app.services.recognition.impostor_cache
    with isolated_app.services.database.open_connection() as transaction:
        templates_in_use = impostor_cache.load_templates(transaction, "default", bundle)
    with impostor_cache.cache.lock_entry("default") as entry:
        cached_matrix = entry.matrix

    impostor_cache.clear_entries()

    assert templates_in_use.matrix.any() and not cached_matrix.any()
