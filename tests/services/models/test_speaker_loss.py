"""Activating or deleting a model names the speakers who would be lost, and requires confirmation."""

import pytest

from tests.services.test_damaged_values import corrupt_speaker
from tests.support.audio import make_wav
from tests.support.jobs import MODELS_URL, activate_model, assert_job_succeeded, get_active_model_id, get_model, run_job
from tests.support.service import assert_problem, assert_success
from timbre.db.tables import embeddings, recordings
from timbre.services.models.speaker_loss import AffectedSpeaker, format_speakers


@pytest.fixture
def installation(app_with_two_models):
    assert_success(app_with_two_models[0].admin.enroll_speaker("cori"))
    return app_with_two_models


def test_delete_model_requires_confirmation_for_speakers_without_audio(installation, open_app):
    app, old_model_id, new_model_id = installation
    admin, url = app.admin, f"{MODELS_URL}/{old_model_id}"
    assert_success(open_app(app.settings, retain_audio=False).admin.enroll_speaker("john"))
    expected = [{"tenant": "default", "speaker": "john"}]
    assert get_model(admin, new_model_id)["lost_on_activation"] == expected
    assert "default/john" in assert_problem(activate_model(admin, new_model_id), 409, "confirmation_required")
    job = assert_job_succeeded(run_job(app, activate_model(admin, new_model_id, confirm=True)))
    assert "default/john" in job["notices"][0]

    detail = assert_problem(admin.delete(url), 409, "confirmation_required")

    assert "default/john" in detail and "cori" not in detail
    assert get_model(admin, old_model_id)["lost_on_deletion"] == expected
    assert_success(admin.delete(url, params={"confirm": True}))
    assert_problem(admin.get(url), 404, "not_found")


def test_delete_model_needs_no_confirmation_if_audio_is_retained(installation):
    app, old_model_id, new_model_id = installation
    assert_job_succeeded(run_job(app, activate_model(app.admin, new_model_id)))

    assert app.admin.delete(f"{MODELS_URL}/{old_model_id}").status_code == 204


def test_activation_reports_speaker_with_damaged_audio(installation):
    app, old_model_id, new_model_id = installation
    admin = app.admin
    assert_success(admin.enroll_speaker("john"))
    corrupt_speaker(app, admin, "john", [recordings.c.audio])

    job = run_job(app, activate_model(admin, new_model_id))

    assert "default/john" in job["error"] and "damaged" in job["error"]
    assert (job["speakers_to_reenroll"], get_active_model_id(admin)) == (1, old_model_id)
    assert_job_succeeded(run_job(app, activate_model(admin, new_model_id, confirm=True)))
    assert assert_success(admin.verify_speaker("cori", make_wav("cori", "sample-3")))["model"] == new_model_id
    assert "default/john" in assert_problem(admin.delete(f"{MODELS_URL}/{old_model_id}"), 409, "confirmation_required")


def test_activation_reports_speaker_with_damaged_embedding(installation):
    app, old_model_id, new_model_id = installation
    assert_success(app.admin.enroll_speaker("john"))
    assert_job_succeeded(run_job(app, activate_model(app.admin, new_model_id)))
    # This deletes the old model's template. The new model is too weak to verify the addition.
    assert_success(app.admin.enroll_speaker("john", make_wav("john", "sample-1"), voice_changed=True))
    corrupt_speaker(app, app.admin, "john", [embeddings.c.vector])

    assert "default/john" in run_job(app, activate_model(app.admin, old_model_id))["error"]


def test_format_speakers_counts_omitted_speakers():
    assert format_speakers([AffectedSpeaker("t", f"s{index}") for index in range(23)]).endswith("t/s19 and 3 more")
