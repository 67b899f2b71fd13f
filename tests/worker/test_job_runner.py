import pytest

from tests.support.audio import encode_with_soundfile, synthesize_utterance
from tests.support.jobs import (
    JOBS_URL,
    MINIMAL_ZIP,
    MODELS_URL,
    assert_job_data_deleted,
    cancel_job,
    make_zip,
    read_corpus_files,
    run_job,
    submit_job,
)
from tests.support.service import assert_success
from timbre.db.errors import DatabaseUnavailable
from timbre.db.repositories import recordings
from timbre.db.tables import jobs
from timbre.worker.corpora import CorpusLoader
from timbre.worker.supervisor import create_supervisor

pytestmark = pytest.mark.small_bundle


@pytest.mark.sqlite_only
def test_database_outage_requeues_job_without_skipping_recordings(isolated_app, monkeypatch):
    for index in range(8):
        audio = encode_with_soundfile(synthesize_utterance(index, 0))
        assert_success(isolated_app.admin.enroll_speaker(f"customer-{index}", audio))

    def raise_unavailable(*_):
        raise DatabaseUnavailable("It is restarting.")

    monkeypatch.setattr(recordings, "load_audio", raise_unavailable)
    job = run_job(isolated_app, submit_job(isolated_app.admin, tenants="default"))

    assert (job["status"], job["notices"]) == ("queued", [])


def test_failed_job_reports_cause_and_deletes_upload(isolated_app, corpus):
    job = run_job(isolated_app, submit_job(isolated_app.admin, make_zip(read_corpus_files(corpus, 3))))

    assert (job["status"], job["model"]) == ("failed", None)
    assert "has 3 speakers" in job["error"]
    assert_job_data_deleted(isolated_app)


def test_cancel_job_stops_queued_and_running_jobs(isolated_app, corpus, inject_race_condition):
    admin, upload = isolated_app.admin, make_zip(read_corpus_files(corpus))
    queued_job, response = assert_success(submit_job(admin, upload)), submit_job(admin, upload)
    listed_ids = [job["id"] for job in assert_success(admin.get(JOBS_URL))["items"]]
    assert listed_ids == [response.json()["id"], queued_job["id"]]
    for _ in range(2):
        assert cancel_job(admin, queued_job)["status"] == "cancelled"
    assert isolated_app.services.leases.acquire_lease(queued_job["id"]) is None

    inject_race_condition(CorpusLoader, "load_entries", lambda: cancel_job(admin, response.json()))
    job = run_job(isolated_app, response)
    create_supervisor(isolated_app.services).poll_jobs()

    assert (job["status"], job["curves"]) == ("cancelled", [])
    assert len(assert_success(admin.get(MODELS_URL))["items"]) == 1
    assert_job_data_deleted(isolated_app)


@pytest.mark.sqlite_only
def test_job_of_unknown_kind_fails(isolated_app):
    response = submit_job(isolated_app.admin, MINIMAL_ZIP)
    with isolated_app.services.database.begin_transaction() as transaction:
        transaction.connection.execute(jobs.update().values(kind="distill"))

    assert "kind 'distill'" in run_job(isolated_app, response)["error"]
