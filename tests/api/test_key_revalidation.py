import pytest

from tests.support.service import assert_problem, assert_success
from timbre.services.access.authentication import AuthenticationService


@pytest.fixture(autouse=True)
def _treat_every_upload_as_slow(monkeypatch):
    monkeypatch.setattr("timbre.api.routing._REVALIDATION_DELAY_SECONDS", 0, raising=False)


@pytest.mark.parametrize(
    "send_request",
    [
        lambda client: client.enroll_speaker("john"),
        lambda client: client.post("/v1/admin/keys", json={"scopes": ["admin"]}),
    ],
    ids=["enroll", "create_key"],
)
def test_key_revoked_during_upload_is_rejected(app, client, inject_race_condition, send_request):
    caller = app.services.authentication.authenticate_key(client.key)
    inject_race_condition(
        AuthenticationService, "authenticate_key", lambda: app.services.keys.revoke_key(caller, client.key_id)
    )
    assert "revoked" in assert_problem(send_request(client), 401, "unauthenticated")


def test_revalidation_does_not_consume_rate_limit(app, client):
    limited = app.admin.create_key("admin", tenant=client.tenant_id, requests_per_minute=1)
    assert_success(limited.post("/v1/admin/keys", json={"scopes": ["verify"]}))
