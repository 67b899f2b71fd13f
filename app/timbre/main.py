"""The application factory for another ASGI server, as in `uvicorn --factory timbre.main:create --reload`."""

from fastapi import FastAPI

from timbre.api.application import create_app
from timbre.logs import configure_logging
from timbre.services.container import open_services
from timbre.settings import load_settings


def create() -> FastAPI:
    """A new database requires TIMBRE_ADMIN_KEY, because only `timbre serve` generates and prints a key."""
    configure_logging()
    services = open_services(load_settings().model_copy(update={"generate_admin_key": False}))
    services.admin_key.ensure_admin_key()
    return create_app(services)
