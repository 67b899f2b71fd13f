"""Revocation, expiry and rate limits of API keys."""

import time
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import select

from tests.support.service import ApiClient, assert_problem, assert_success
from timbre.db.tables import keys
from timbre.services.errors import Unauthenticated
from timbre.settings import InvalidSettings

pytestmark = pytest.mark.small_bundle


def test_admin_cannot_create_or_revoke_operator_key(app, client):
    assert_problem(client.post("/v1/admin/keys", json={"scopes": ["operator"]}), 403, "forbidden")
    operator = app.admin.create_key("operator", tenant=client.tenant_id)
    assert_problem(client.delete(f"/v1/admin/keys/{operator.key_id}"), 403, "forbidden")


def test_revoke_key_applies_immediately_on_every_replica(app, client, open_app):
    key = client.create_key("verify").create_replica_client(open_app(app.settings))
    assert assert_success(key.get("/v1/whoami")) == {
        "key_id": key.key_id,
        "tenant": client.tenant_id,
        "scopes": ["verify"],
    }
    assert_success(client.delete(f"/v1/admin/keys/{key.key_id}"))
    assert "revoked" in assert_problem(key.get("/v1/whoami"), 401, "unauthenticated")


def test_expired_key_is_rejected(app, client):
    past, future = ((datetime.now(UTC) + timedelta(hours=hours)).isoformat() for hours in (-1, 1))
    assert_problem(
        client.post("/v1/admin/keys", json={"scopes": ["verify"], "expires_at": past}), 422, "invalid_request"
    )
    key = client.create_key("verify", expires_at=future)
    assert_success(key.get("/v1/whoami"))
    with app.services.database.begin_transaction() as transaction:
        transaction.connection.execute(keys.update().filter_by(id=key.key_id).values(expires_at=time.time()))
    assert "expired" in assert_problem(key.get("/v1/whoami"), 401, "unauthenticated")


def test_key_secret_is_neither_stored_nor_listed(app, client):
    assert client.key not in client.get("/v1/admin/keys").text
    with app.services.database.open_connection() as transaction:
        assert client.key not in repr(list(map(tuple, transaction.connection.execute(select(keys)))))


def test_rate_limit_is_shared_by_replicas_and_inherited_by_new_keys(app, client, open_app):
    replica = open_app(app.settings)
    assert_problem(client.patch(f"/v1/admin/keys/{client.key_id}", json={"requests_per_minute": 0}), 403, "forbidden")
    assert_success(app.admin.patch(f"/v1/admin/keys/{client.key_id}", json={"requests_per_minute": 3}))
    assert assert_success(client.post("/v1/admin/keys", json={"scopes": ["verify"]}))["requests_per_minute"] == 3
    assert_success(client.create_replica_client(replica).get("/v1/whoami"))
    assert_success(client.get("/v1/whoami"))
    response = client.create_replica_client(replica).get("/v1/whoami")
    assert "3 requests a minute" in assert_problem(response, 429, "too_many_attempts")
    assert 1 <= int(response.headers["Retry-After"]) <= 20


def test_default_rate_limit_applies_to_keys_without_limit(app, client, open_app):
    limited = open_app(app.settings, requests_per_minute=1)
    exempt = app.admin.create_key("verify", tenant=client.tenant_id, requests_per_minute=0)
    assert [
        key.create_replica_client(limited).get("/v1/whoami").status_code for key in (client, client, exempt, exempt)
    ] == [
        200,
        429,
        200,
        200,
    ]


def test_new_admin_key_setting_replaces_stored_key(create_database, open_app):
    settings = create_database()
    with pytest.raises(InvalidSettings, match="Set TIMBRE_ADMIN_KEY"):
        open_app(settings, admin_key=None, generate_admin_key=False)
    app = open_app(settings)
    open_app(settings, admin_key="a-new-admin-key-for-this-test")
    assert_problem(app.admin.get("/v1/whoami"), 401, "unauthenticated")
    assert_success(ApiClient(app.admin.http, "a-new-admin-key-for-this-test").get("/v1/whoami"))


def test_sign_in_identifies_tokens_by_kind_not_name(isolated_app):
    sign_in, admin = isolated_app.services.sign_in, isolated_app.admin
    sign_in.issue_token()
    [token] = [key for key in assert_success(admin.get("/v1/admin/keys"))["items"] if not key["scopes"]]
    same_name = admin.create_key("verify", name=token["name"])
    with pytest.raises(Unauthenticated):
        sign_in.redeem_token(same_name.key, None)
    with isolated_app.services.database.begin_transaction() as transaction:
        transaction.connection.execute(keys.update().filter_by(name=token["name"]).values(expires_at=1.0))

    sign_in.issue_token()

    key_ids = {key["id"] for key in assert_success(admin.get("/v1/admin/keys"))["items"]}
    assert same_name.key_id in key_ids and token["id"] not in key_ids
