import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.audio import make_wav
from tests.support.service import assert_problem, assert_success
from timbre.db.tables import speakers
from timbre.services.recognition.decisions import DecisionService

TARGET_WAV = make_wav("john", "sample-4")


IMPOSTOR_WAV = make_wav("ljspeech", "sample-1")


@pytest.fixture(autouse=True)
def _enroll_speaker(client):
    assert_success(client.enroll_speaker("john"))


def send_impostor_attempts(client, attempt_count):
    for _ in range(attempt_count):
        assert assert_success(client.verify_speaker("john", IMPOSTOR_WAV, end=3))["decision"] == "reject"


def get_retry_after(client):
    response = client.verify_speaker("john", TARGET_WAV)
    assert_problem(response, 429, "too_many_attempts")
    return int(response.headers["Retry-After"])


def test_five_consecutive_rejections_lock_out_until_admin_clears_lockout(client):
    send_impostor_attempts(client, 4)
    assert assert_success(client.verify_speaker("john", TARGET_WAV))["decision"] == "accept"
    send_impostor_attempts(client, 4)
    assert_problem(client.verify_speaker("john", b"no audio"), 422, "unreadable_audio")
    send_impostor_attempts(client, 1)
    assert 800 < get_retry_after(client) <= 900
    assert assert_success(client.get("/v1/speakers/john"))["paused_until"]
    identification = assert_success(client.identify_speaker(TARGET_WAV))
    assert (identification["speaker"], identification["reason"]) == (None, "paused")

    assert_success(client.delete("/v1/speakers/john/lockout"))
    assert assert_success(client.verify_speaker("john", TARGET_WAV))["decision"] == "accept"


def test_lockout_duration_doubles(app, client):
    send_impostor_attempts(client, 5)
    with app.services.database.begin_transaction() as transaction:  # the first lockout expires
        transaction.connection.execute(
            speakers.update().filter_by(tenant_id=client.tenant_id).values(paused_until=time.time())
        )
    send_impostor_attempts(client, 5)
    assert 1700 < get_retry_after(client) <= 1800


def test_concurrent_attempts_on_two_replicas_reveal_only_five_scores(app, client, open_app):
    clients = [client, client.create_replica_client(open_app(app.settings))] * 8
    with ThreadPoolExecutor(len(clients)) as pool:
        statuses = Counter(pool.map(lambda each: each.verify_speaker("john", IMPOSTOR_WAV, end=3).status_code, clients))
    assert statuses == {200: 5, 429: 11}


def test_concurrent_lockout_prevents_accept(client, inject_race_condition):
    inject_race_condition(DecisionService, "verify_probe", lambda: send_impostor_attempts(client, 5))
    assert get_retry_after(client)


def test_zero_lockout_attempts_disables_lockout(app, client, open_app):
    replica = client.create_replica_client(open_app(app.settings, lockout_attempts=0))
    send_impostor_attempts(replica, 6)
    assert assert_success(client.verify_speaker("john", TARGET_WAV))["decision"] == "accept"
