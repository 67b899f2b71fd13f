import pytest

from tests.support.jobs import JOBS_URL, MINIMAL_ZIP, count_job_chunks, get_job, submit_job
from tests.support.service import assert_success
from timbre.services.access.caller import COMMAND_LINE
from timbre.services.jobs import leases
from timbre.services.jobs.files import CHUNK_BYTES, CORPUS_FILE_NAME
from timbre.worker.job_runner import run_attempt

pytestmark = pytest.mark.small_bundle


def test_lease_is_exclusive_until_it_expires(isolated_app, monkeypatch):
    admin, services = isolated_app.admin, isolated_app.services
    job = assert_success(submit_job(admin, MINIMAL_ZIP))
    monkeypatch.setattr(leases, "LEASE_SECONDS", -1)
    expired_lease = services.leases.acquire_lease(job["id"])
    monkeypatch.setattr(leases, "LEASE_SECONDS", 600)

    assert services.leases.acquire_lease(job["id"])
    assert services.leases.acquire_lease(job["id"]) is None
    with pytest.raises(leases.LeaseLost):
        services.leases.renew_lease(expired_lease)
    run_attempt(services, expired_lease)
    services.leases.release_lease(expired_lease)
    assert (get_job(admin, job)["status"], count_job_chunks(isolated_app)) == ("running", 1)


def test_delete_orphaned_data_deletes_only_expired_drafts(isolated_app):
    services = isolated_app.services
    for lease_seconds in (-1, 600):
        writer = services.job_files.open_writer(services.jobs.create_draft(COMMAND_LINE), CORPUS_FILE_NAME)
        writer.write(bytes(CHUNK_BYTES))
        writer.flush_chunks(lease_seconds)

    services.jobs.delete_orphaned_data()

    assert (count_job_chunks(isolated_app), assert_success(isolated_app.admin.get(JOBS_URL))["items"]) == (1, [])
