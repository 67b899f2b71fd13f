"""Service fixtures. A test that uses them runs on SQLite and on PostgreSQL, unless it is marked `sqlite_only`."""

import os
import signal
from contextlib import ExitStack

import pytest

from tests.support.service import SMALL_BUNDLE, InProcessApp, ServerProcess, create_empty_database

_NEEDS_POSTGRES = pytest.mark.skipif(
    not os.environ.get("TIMBRE_TEST_POSTGRES_URL"),
    reason="set TIMBRE_TEST_POSTGRES_URL to a PostgreSQL server on which the tests may create databases",
)
_BACKENDS = {"sqlite": "sqlite", "postgresql": pytest.param("postgresql", marks=_NEEDS_POSTGRES)}


def pytest_configure(config):
    config.addinivalue_line("markers", "sqlite_only: PostgreSQL would add nothing to this test")
    config.addinivalue_line("markers", "postgresql_only: this test is about PostgreSQL")
    config.addinivalue_line("markers", "small_bundle: new databases get SMALL_BUNDLE; do not assert on decisions")


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        only = [value for name, value in _BACKENDS.items() if metafunc.definition.get_closest_marker(f"{name}_only")]
        metafunc.parametrize("backend", only or list(_BACKENDS.values()))


@pytest.fixture(scope="session", autouse=True)
def _clear_environment_settings():
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("TIMBRE_") and not name.startswith("TIMBRE_TEST_"):
                patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def _get_shared_app(tmp_path_factory):
    apps = {}
    with ExitStack() as stack:

        def get_app(backend):
            if backend not in apps:
                settings = stack.enter_context(create_empty_database(backend, tmp_path_factory.mktemp(backend)))
                apps[backend] = stack.enter_context(InProcessApp(settings))
            return apps[backend]

        yield get_app


@pytest.fixture
def app(backend, _get_shared_app, _shorten_cleanup_interval):
    """The application that all tests share: use a separate tenant, and change neither its model nor its keys."""
    return _get_shared_app(backend)


@pytest.fixture
def client(app):
    """A key with every scope but `operator`, in an empty tenant of the shared application."""
    return app.admin.create_tenant()


@pytest.fixture
def _exit_stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def create_database(request, backend, _exit_stack, tmp_path_factory):
    """create_database(**settings) returns the settings of an installation that has never started."""

    def create_settings(backend=backend, **settings):
        if request.node.get_closest_marker("small_bundle"):
            settings.setdefault("model", SMALL_BUNDLE)
        return _exit_stack.enter_context(create_empty_database(backend, tmp_path_factory.mktemp("data"))) | settings

    return create_settings


@pytest.fixture
def open_app(_exit_stack, _shorten_cleanup_interval):
    """open_app(create_database()), or a replica with other settings: open_app(app.settings, retain_audio=False)."""
    return lambda settings, **overrides: _exit_stack.enter_context(InProcessApp(settings | overrides))


@pytest.fixture
def isolated_app(open_app, create_database):
    """An application with its own database, for tests that change the model, the keys or stored rows."""
    return open_app(create_database())


@pytest.fixture
def start_server(_exit_stack, tmp_path_factory):
    """start_server(settings, "--workers", 2).wait_until_ready(): a real `timbre serve`, killed when the test ends."""

    def start_process(settings, *options, **popen_options):
        server = ServerProcess(settings, tmp_path_factory.mktemp("server") / "log", *options, **popen_options)
        _exit_stack.callback(server.stop_process, signal.SIGKILL)
        return server

    return start_process


@pytest.fixture
def inject_race_condition(monkeypatch):
    """inject_race_condition(owner, "name", action) calls `action` after the next call of `owner.name`."""

    def patch_function(owner, name, action):
        original = getattr(owner, name)

        def call_with_action(*arguments, **options):
            monkeypatch.setattr(owner, name, original)
            result = original(*arguments, **options)
            action()
            return result

        monkeypatch.setattr(owner, name, call_with_action)

    return patch_function


@pytest.fixture
def _shorten_cleanup_interval(monkeypatch):
    monkeypatch.setattr("timbre.services.maintenance.scheduler.CLEANUP_INTERVAL_SECONDS", 0.25)
