"""Commands for API keys and the encryption key. They need database access, but no API key."""

import json
import time
from typing import TYPE_CHECKING

import click

from timbre.cli.options import json_option
from timbre.services.access.caller import COMMAND_LINE, DEFAULT_TENANT, Scope

if TYPE_CHECKING:
    from timbre.services.container import Services

_ALL = "all"
_tenant_option = click.option("--tenant", "tenant_id", default=DEFAULT_TENANT, show_default=True)


def _open_services() -> Services:
    from timbre.services.container import open_services
    from timbre.settings import load_settings

    return open_services(load_settings(), create=False)


@click.group("keys")
def manage_keys() -> None:
    """Manage API keys directly in the database.

    Run it with the service's TIMBRE_* settings. If the admin key is lost, `timbre keys create --scope all` creates
    another and `timbre keys revoke admin` revokes the old one.
    """


@manage_keys.command("create")
@click.option(
    "--scope",
    "scopes",
    type=click.Choice([*(scope.value for scope in Scope), _ALL]),
    multiple=True,
    required=True,
    help="Repeat the option for several scopes.",
)
@click.option("--name", default="Unnamed", help="A label that describes the key's purpose.")
@_tenant_option
@click.option(
    "--days", type=click.FloatRange(0, 36_500, min_open=True), help="The number of days until the key expires."
)
@click.option("--requests-per-minute", type=click.IntRange(0, 10**9), help="The key's rate limit; 0 disables it.")
def create_key(
    scopes: tuple[str, ...], name: str, tenant_id: str, days: float | None, requests_per_minute: int | None
) -> None:
    """Create a key and print its secret, which cannot be retrieved later."""
    key, secret = _open_services().keys.create_key(
        COMMAND_LINE,
        name=name,
        scopes=list(Scope if _ALL in scopes else map(Scope, scopes)),
        tenant_id=tenant_id,
        expires_at=days and time.time() + 86_400 * days,
        requests_per_minute=requests_per_minute,
    )
    click.echo(f"Created the key {key.id} in the tenant {tenant_id}:", err=True)
    click.echo(secret)


@manage_keys.command("list")
@_tenant_option
@json_option
def list_keys(tenant_id: str, as_json: bool) -> None:
    """List a tenant's keys, without their secrets."""
    keys = _open_services().keys.list_keys(COMMAND_LINE, tenant_id=tenant_id, after=None, limit=10**9).items
    if as_json:
        rows = [{"id": key.id, "status": key.get_status(), "scopes": key.scopes, "name": key.name} for key in keys]
        click.echo(json.dumps(rows))
        return
    for key in keys:
        click.echo(f"{key.id:16}  {key.get_status():8}  {','.join(key.scopes):37}  {key.name}")


@manage_keys.command("revoke")
@click.argument("key_id", metavar="ID")
def revoke_key(key_id: str) -> None:
    """Revoke the key with that ID, immediately and on every replica."""
    _open_services().keys.revoke_key(COMMAND_LINE, key_id)
    click.echo(f"Revoked the key {key_id}.")


@manage_keys.command("enable")
@click.argument("key_ids", metavar="[ID]...", nargs=-1)
@click.option("--all", "enable_all", is_flag=True, help="Enable every disabled key of every tenant.")
def enable_keys(key_ids: tuple[str, ...], enable_all: bool) -> None:
    """Enable keys that a restore disabled. Each is recorded in the audit trail."""
    if bool(key_ids) == enable_all:
        raise click.UsageError("Give either key ids or --all.")
    key_service = _open_services().keys
    selected_ids = key_ids or [key.id for key in key_service.list_disabled_keys()]
    key_service.enable_keys(COMMAND_LINE, selected_ids)
    click.echo(f"Enabled {len(selected_ids)} key(s).")


@click.command()
def rotate_key() -> None:
    """Re-encrypt all stored data with a new encryption key.

    With a key file, this generates the new key and adds it to the file. With TIMBRE_ENCRYPTION_KEY, first set that to
    'NEW,OLD' here and on every replica and worker, and restart those. The service can keep running, and an
    interrupted rotation continues when the command is run again.
    """
    services = _open_services()
    click.echo(f"Re-encrypted {services.key_rotation.rotate_key()} value(s) with the new key.")
    if key_file := services.database.keyring.key_file:
        click.echo(f"Make a new copy of {key_file}. It also holds the old keys, for older backups.")
    else:
        click.echo("You can now remove the old key from TIMBRE_ENCRYPTION_KEY. Keep a copy for older backups.")
