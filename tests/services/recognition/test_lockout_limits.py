import time
from contextlib import ExitStack, suppress

import pytest
from sqlalchemy import select

from tests.support.audio import make_wav
from tests.support.service import assert_problem, assert_success
from tests.support.streams import END_MESSAGE, open_stream, read_messages, wait_for_score
from timbre.db.tables import speakers
from timbre.services.errors import Overloaded
from timbre.services.recognition.reference import ReferenceLoader

DAY_SECONDS = 86_400


IMPOSTOR_WAV = make_wav("john", "sample-1")


@pytest.fixture(autouse=True)
def _enroll_speaker(client):
    assert_success(client.enroll_speaker("cori"))


def set_columns(app, client, **values):
    with app.services.database.begin_transaction() as transaction:
        transaction.connection.execute(speakers.update().filter_by(tenant_id=client.tenant_id).values(**values))


def get_speaker_row(app, client):
    with app.services.database.open_connection() as transaction:
        return transaction.connection.execute(select(speakers).filter_by(tenant_id=client.tenant_id)).one()


def get_retry_after(client):
    response = client.verify_speaker("cori", IMPOSTOR_WAV)
    assert_problem(response, 429, "too_many_attempts")
    return int(response.headers["Retry-After"])


@pytest.mark.parametrize(
    ("lockout_count", "elapsed_days", "expected_seconds"),
    [(12, 0, DAY_SECONDS), (3, 0.9, 7200), (3, 2.1, 1800), (5000, 7.1, 900)],
)
def test_lockout_duration_is_capped_and_decays(app, client, lockout_count, elapsed_days, expected_seconds):
    set_columns(app, client, rejections=4, pauses=lockout_count, paused_until=time.time() - elapsed_days * DAY_SECONDS)
    assert assert_success(client.verify_speaker("cori", IMPOSTOR_WAV, end=3))["decision"] == "reject"
    assert get_retry_after(client) == pytest.approx(expected_seconds, abs=100)


@pytest.mark.parametrize("trigger", ["startup", "verify"])
def test_stored_lockout_is_capped(app, client, open_app, trigger):
    set_columns(app, client, pauses=13, paused_until=time.time() + 42 * DAY_SECONDS)
    if trigger == "startup":
        open_app(app.settings)
    else:
        assert get_retry_after(client) <= DAY_SECONDS
    assert DAY_SECONDS - 100 < get_speaker_row(app, client).paused_until - time.time() <= DAY_SECONDS


def test_only_accepted_attempt_postpones_expiry(app, client):
    used_at = get_speaker_row(app, client).used_at
    assert assert_success(client.verify_speaker("cori", IMPOSTOR_WAV, end=3))["decision"] == "reject"
    with open_stream(client) as websocket:
        wait_for_score(websocket)
    assert get_speaker_row(app, client).used_at == used_at
    assert assert_success(client.verify_speaker("cori", make_wav("cori", "sample-1")))["decision"] == "accept"
    assert get_speaker_row(app, client).used_at > used_at


@pytest.mark.parametrize("rejection_count", [1, 4])
def test_internal_error_refunds_stream_attempt(app, client, monkeypatch, rejection_count):
    set_columns(app, client, rejections=rejection_count)
    with open_stream(client) as websocket:
        wait_for_score(websocket)
        monkeypatch.setattr(ReferenceLoader, "load_reference", lambda *_: 1 / 0)
        websocket.send_json(END_MESSAGE)
        assert read_messages(websocket)[-1]["code"] == "internal_error"
    row = get_speaker_row(app, client)
    assert (row.rejections, row.pauses, row.paused_until) == (rejection_count, 0, 0)


@pytest.mark.sqlite_only
def test_admitted_stream_continues_when_queue_is_full(client):
    with open_stream(client) as websocket, ExitStack() as slots:
        wait_for_score(websocket)
        with suppress(Overloaded):
            while True:
                slots.enter_context(client.http.app_state["runtime"].audio_pool.reserve_slot())
        assert_problem(client.verify_speaker("cori", IMPOSTOR_WAV), 503, "overloaded")
        assert wait_for_score(websocket)["event"] == "progress"
