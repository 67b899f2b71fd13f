"""Tenant deletion."""

from tests.support.audio import make_wav
from tests.support.service import TENANT_SCOPES, assert_problem, assert_success


def test_recreated_tenant_inherits_no_data(app, client):
    assert_success(client.enroll_speaker("john"))
    assert assert_success(client.identify_speaker(make_wav("john", "sample-4")))["matches"]
    url = f"/v1/admin/tenants/{client.tenant_id}"
    assert_problem(app.admin.post("/v1/admin/tenants", json={"id": client.tenant_id}), 409, "conflict")
    assert "erase_speakers" in assert_problem(app.admin.delete(url), 409, "conflict")
    assert_problem(app.admin.delete("/v1/admin/tenants/default"), 409, "conflict")
    assert_success(app.admin.delete(url, params={"erase_speakers": True}))
    assert_problem(client.get("/v1/whoami"), 401, "unauthenticated")

    assert_success(app.admin.post("/v1/admin/tenants", json={"id": client.tenant_id}))
    successor = app.admin.create_key(*TENANT_SCOPES, tenant=client.tenant_id)
    assert [entry["action"] for entry in assert_success(successor.get("/v1/admin/audit"))["items"]] == ["key.create"]
    assert assert_success(successor.identify_speaker(make_wav("john", "sample-4")))["matches"] == []
