import pytest
from tenacity import wait_none

from tests.support.file_server import run_file_server
from timbre.training.importers import downloads


@pytest.fixture
def file_server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloads._append_remaining_bytes.retry, "wait", wait_none())
    with run_file_server() as server:
        yield server
