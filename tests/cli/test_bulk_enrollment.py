import shutil
from types import SimpleNamespace

import httpx
import pytest
from click.testing import CliRunner

from tests.support.audio import get_example_path
from tests.support.service import assert_success
from timbre.cli import main


@pytest.fixture
def enroll_manifest(open_app, create_database, tmp_path, monkeypatch):
    """Return the admin client and a function that runs `timbre enroll` against the in-process application."""
    admin = open_app(create_database()).admin
    for speaker_name, name in (("john", "enroll"), ("john", "sample-1"), ("cori", "enroll")):
        shutil.copy(get_example_path(speaker_name, name), tmp_path / f"{speaker_name}-{name}.ogg")
    monkeypatch.setattr("httpx.HTTPTransport.handle_request", lambda _, request: forward_request(admin, request))

    def run_command(text, *options, key=admin.key, target="manifest.csv"):
        (tmp_path / "manifest.csv").write_text(text)
        return CliRunner().invoke(main, ["enroll", str(tmp_path / target), "--key", key, *options])

    return admin, run_command


def forward_request(admin, request):
    response = admin.http.request(
        request.method, request.url.raw_path.decode(), headers=dict(request.headers), content=request.read()
    )
    return httpx.Response(response.status_code, headers=dict(response.headers), content=response.content)


@pytest.mark.parametrize("target", ["manifest.csv", "."])
def test_consent_column_is_stored_per_recording(enroll_manifest, target):
    admin, run_command = enroll_manifest
    text = "path,Consent,speaker\njohn-enroll.ogg,form 1,john\njohn-sample-1.ogg,a&b=2,john\ncori-enroll.ogg,,cori\n"

    assert run_command(text, "--consent", "default", target=target).exit_code == 0

    speakers = assert_success(admin.get("/v1/speakers"))["items"]
    consents = {speaker["id"]: [recording["consent"] for recording in speaker["recordings"]] for speaker in speakers}
    assert consents == {"john": ["form 1", "a&b=2"], "cori": ["default"]}


@pytest.mark.sqlite_only
def test_conflicting_consents_are_rejected_before_upload(enroll_manifest):
    admin, run_command = enroll_manifest

    result = run_command("path,speaker,consent\njohn-enroll.ogg,john,a\njohn-enroll.ogg,john,b\n")

    assert (result.exit_code, "line 3" in result.stderr) == (2, True)
    assert assert_success(admin.get("/v1/speakers"))["items"] == []


def test_rate_limit_is_retried_until_timeout(enroll_manifest, monkeypatch):
    admin, run_command = enroll_manifest
    key, delays = admin.create_key("enroll", requests_per_minute=1).key, []

    def advance_clock(seconds):
        delays.append(seconds)
        assert len(delays) < 10

    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=advance_clock))
    monkeypatch.setattr("tenacity.time", SimpleNamespace(monotonic=lambda: sum(delays)))

    result = run_command("path,speaker\njohn-enroll.ogg,john\n", "--retry-timeout", "150", key=key)

    assert (result.exit_code, "--retry-timeout" in result.stderr) == (2, True)
    assert min(delays) > 1 and 90 < sum(delays) <= 150
