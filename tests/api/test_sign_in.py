import os
import pty
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.service import TIMBRE_EXECUTABLE, ApiClient, assert_problem, assert_success, build_environment
from timbre.db.tables import keys

pytestmark = pytest.mark.small_bundle

TOKEN_KEY_NAME = "Console sign-in link"


def redeem_token(http, token):
    return ApiClient(http, token).post("/sign-in")


def test_token_is_single_use_across_replicas_and_has_no_scope(app, open_app):
    token, replicas = app.services.sign_in.issue_token(), [app.admin.http, open_app(app.settings).admin.http]
    assert_problem(ApiClient(app.admin.http, token).get("/v1/whoami"), 403, "forbidden")
    with ThreadPoolExecutor(6) as pool:
        responses = sorted(pool.map(redeem_token, replicas * 3, [token] * 6), key=lambda response: response.status_code)
    assert [response.status_code for response in responses] == [200] + 5 * [401]
    assert (
        "operator"
        in assert_success(ApiClient(app.admin.http, assert_success(responses[0])["key"]).get("/v1/whoami"))["scopes"]
    )


@pytest.mark.sqlite_only
def test_sign_in_rejects_expired_token_and_api_key(app, client):
    token = app.services.sign_in.issue_token()
    with app.services.database.begin_transaction() as transaction:
        transaction.connection.execute(keys.update().filter_by(name=TOKEN_KEY_NAME).values(expires_at=1))
    for secret in (token, client.create_key("verify", name=TOKEN_KEY_NAME).key, None):
        assert_problem(redeem_token(app.admin.http, secret), 401, "unauthenticated")


@pytest.mark.sqlite_only
def test_sign_in_link_is_printed_only_to_terminal(shared_server, create_database):
    assert "token" not in shared_server.log_path.read_text()
    primary_fd, secondary_fd = pty.openpty()
    command = [TIMBRE_EXECUTABLE, "serve", "--port", "0"]
    with (
        subprocess.Popen(command, env=build_environment(create_database()), stdout=secondary_fd) as process,
        open(primary_fd) as terminal,
    ):
        os.close(secondary_fd)
        try:
            url, token = next(match for line in terminal if (match := re.search(r"(\S+)/#token=(\S+)", line))).groups()
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
                assert assert_success(redeem_token(http, token))["key"]
        finally:
            process.terminate()
