import pytest

from tests.support.audio import SPEAKERS, make_wav
from tests.support.jobs import (
    activate_model,
    assert_job_succeeded,
    cancel_job,
    get_active_model_id,
    get_job,
    get_model,
    run_job,
)
from tests.support.service import assert_problem, assert_success
from timbre.engine.model import Model
from timbre.errors import PoorAudio
from timbre.services.models.template_migration import TemplateMigration
from timbre.services.recognition import enrollment
from timbre.worker.job_runner import run_attempt


def get_model_and_score(client, speaker_id, probe_speaker=None):
    result = assert_success(client.verify_speaker(speaker_id, make_wav(probe_speaker or speaker_id, "sample-3")))
    return result["model"], pytest.approx(result["score"], abs=0.05)


def test_activation_rebuilds_all_templates_and_can_be_reverted(app_with_two_models, open_app):
    app, old_model_id, new_model_id = app_with_two_models
    admin, replica, client = app.admin, open_app(app.settings), app.admin.create_tenant()
    recordings, probe = (make_wav("cori"), make_wav("cori", "sample-1")), make_wav("cori", "sample-3")
    assert_success(admin.enroll_speaker("john"))
    assert_success(client.enroll_speaker("cori", *recordings))
    initial_result = get_model_and_score(replica.admin, "john")
    assert_success(client.create_replica_client(replica).identify_speaker(probe))

    response = activate_model(admin, new_model_id)
    assert response.status_code == 202
    assert assert_success(activate_model(admin, new_model_id))["id"] == response.json()["id"]
    assert_problem(activate_model(admin, old_model_id), 409, "conflict")
    job = assert_job_succeeded(run_job(app, response))

    assert (job["previous_model"], job["speakers_to_reenroll"]) == (old_model_id, 0)
    assert_success(admin.enroll_speaker("control", *recordings))
    matches = assert_success(client.create_replica_client(replica).identify_speaker(probe))["matches"]
    assert get_model_and_score(admin, "control", "cori") == (new_model_id, matches[0]["score"])
    assert_job_succeeded(run_job(app, activate_model(admin, old_model_id)))
    assert get_model_and_score(replica.admin, "john") == initial_result
    assert get_model_and_score(replica.admin, "control", "cori")[0] == old_model_id
    assert len(assert_success(admin.get("/v1/admin/audit", params={"action": "model.activate"}))["items"]) == 2


def test_activation_applies_concurrent_enrollments_and_erasures(app_with_two_models, inject_race_condition):
    app, old_model_id, new_model_id = app_with_two_models
    admin, client = app.admin, app.admin.create_tenant()
    speaker = assert_success(admin.enroll_speaker("john", make_wav("john", "sample-1"), make_wav("john")))
    assert_success(admin.enroll_speaker("cori"))
    assert_success(client.enroll_speaker("cori"))

    def modify_speakers():
        assert get_model_and_score(admin, "john")[0] == old_model_id
        assert_success(admin.enroll_speaker("ljspeech"))
        assert_success(admin.enroll_speaker("john", make_wav("john", "sample-2")))
        assert_success(admin.delete(f"/v1/speakers/john/recordings/{speaker['recordings'][0]['id']}"))
        assert_success(admin.delete("/v1/speakers/cori"))
        assert_success(admin.delete(f"/v1/admin/tenants/{client.tenant_id}", params={"erase_speakers": True}))

    inject_race_condition(TemplateMigration, "_extract_embeddings", modify_speakers)
    assert_job_succeeded(run_job(app, activate_model(admin, new_model_id)))

    assert_success(admin.enroll_speaker("control", make_wav("john"), make_wav("john", "sample-2")))
    expected_score = assert_success(admin.verify_speaker("control", make_wav("john", "sample-3")))["score"]
    assert get_model_and_score(admin, "john") == (new_model_id, expected_score)
    assert get_model_and_score(admin, "ljspeech")[0] == new_model_id
    assert_problem(admin.get("/v1/speakers/cori"), 404, "speaker_not_found")


def test_enroll_speaker_uses_new_model_after_concurrent_activation(app_with_two_models, inject_race_condition):
    app, _, new_model_id = app_with_two_models
    inject_race_condition(
        enrollment,
        "_validate_enrollment",
        lambda: assert_job_succeeded(run_job(app, activate_model(app.admin, new_model_id))),
    )

    speaker = assert_success(app.admin.enroll_speaker("john"))

    assert (speaker["model"], speaker["status"]) == (new_model_id, "enrolled")
    assert get_model_and_score(app.admin, "john")[0] == new_model_id


def test_activation_completes_under_continuous_enrollments(app_with_two_models, monkeypatch):
    app, _, new_model_id = app_with_two_models
    activate_bundle, speaker_ids = TemplateMigration._activate_bundle, []

    def enroll_before_activation(migration, max_speech_seconds):
        speaker_ids.append(f"concurrent-{len(speaker_ids)}")
        assert len(speaker_ids) < 10
        assert_success(app.admin.enroll_speaker(speaker_ids[-1], make_wav("john")))
        return activate_bundle(migration, max_speech_seconds)

    monkeypatch.setattr(TemplateMigration, "_activate_bundle", enroll_before_activation)
    assert_job_succeeded(run_job(app, activate_model(app.admin, new_model_id)))

    assert {get_model_and_score(app.admin, speaker_id, "john")[0] for speaker_id in speaker_ids} == {new_model_id}


@pytest.mark.sqlite_only
def test_crashed_or_cancelled_activation_keeps_old_model_active(app_with_two_models, inject_race_condition):
    app, old_model_id, new_model_id = app_with_two_models
    admin = app.admin
    for speaker_id in SPEAKERS:
        assert_success(admin.enroll_speaker(speaker_id))
    initial_results = [get_model_and_score(admin, speaker_id) for speaker_id in SPEAKERS]
    job = assert_success(activate_model(admin, new_model_id))

    def simulate_crash():
        raise KeyboardInterrupt

    inject_race_condition(TemplateMigration, "_migrate_speaker", simulate_crash)
    lease = app.services.leases.acquire_lease(job["id"])
    with pytest.raises(KeyboardInterrupt):
        run_attempt(app.services, lease)
    inject_race_condition(TemplateMigration, "_migrate_speaker", lambda: cancel_job(admin, job))
    run_attempt(app.services, lease)

    assert (get_job(admin, job)["status"], get_active_model_id(admin)) == ("cancelled", old_model_id)
    assert [get_model_and_score(admin, speaker_id) for speaker_id in SPEAKERS] == initial_results
    assert_job_succeeded(run_job(app, activate_model(admin, new_model_id)))
    assert {get_model_and_score(admin, speaker_id)[0] for speaker_id in SPEAKERS} == {new_model_id}


def test_activation_requires_confirmation_if_audio_is_not_retained(app_with_two_models, open_app):
    app, old_model_id, new_model_id = app_with_two_models
    admin, no_retention_admin = app.admin, open_app(app.settings, retain_audio=False).admin
    assert_success(admin.enroll_speaker("ljspeech"))  # this retained recording is sufficient
    assert_success(no_retention_admin.enroll_speaker("ljspeech", make_wav("ljspeech", "sample-1")))
    assert_success(no_retention_admin.enroll_speaker("incomplete", make_wav("cori", "sample-1")))
    earlier_response = activate_model(admin, new_model_id)
    for speaker_id in ("john", "cori"):
        assert_success(no_retention_admin.enroll_speaker(speaker_id))

    assert "2 speakers would have to enroll again" in run_job(app, earlier_response)["error"]
    assert "2 speakers" in assert_problem(activate_model(admin, new_model_id), 409, "confirmation_required")
    assert (get_model(admin, new_model_id)["speakers_to_reenroll"], get_active_model_id(admin)) == (2, old_model_id)
    job = assert_job_succeeded(run_job(app, activate_model(admin, new_model_id, confirm=True)))

    assert job["speakers_to_reenroll"] == 2
    assert get_model_and_score(admin, "ljspeech")[0] == new_model_id
    assert_problem(admin.verify_speaker("john", make_wav("john", "sample-3")), 409, "not_enrolled")
    assert_job_succeeded(run_job(app, activate_model(admin, old_model_id)))
    assert get_model_and_score(admin, "john")[0] == old_model_id


@pytest.mark.sqlite_only
def test_activation_fails_if_new_model_rejects_stored_recordings(app_with_two_models, monkeypatch):
    app, old_model_id, new_model_id = app_with_two_models
    assert_success(app.admin.enroll_speaker("john"))

    def raise_audio_error(*_):
        raise PoorAudio("Too noisy.")

    monkeypatch.setattr(Model, "extract_embedding", raise_audio_error)
    job = run_job(app, activate_model(app.admin, new_model_id))

    assert "1 speaker would" in job["error"] and "Too noisy" in job["error"]
    assert get_active_model_id(app.admin) == old_model_id
