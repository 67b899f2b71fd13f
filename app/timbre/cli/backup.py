"""The backup and restore commands."""

from pathlib import Path

import click

from timbre.cli.options import FILE


@click.command("backup")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def create_backup(file: Path, force: bool) -> None:
    """Copy the service's database to FILE.

    Run it with the service's TIMBRE_* settings; the service can keep running. Speaker data stays encrypted,
    and the encryption key is not in the backup: store a copy of it separately.
    """
    from timbre.services.container import open_services
    from timbre.settings import load_settings

    if file.exists() and not force:
        raise click.UsageError(f"{file} exists. Name another file, or add --force.")
    services = open_services(load_settings(), create=False)
    speaker_count = services.backup.create_backup(file)
    key_source = services.database.keyring.key_file or "TIMBRE_ENCRYPTION_KEY"
    click.echo(f"Wrote {speaker_count} speaker(s) to {file}. Restoring it needs the encryption key in {key_source}.")
    click.echo(f"Later revocations and erasures are logged in {services.tombstone_log.directory}. Keep a current copy.")


@click.command("restore")
@click.argument("file", type=FILE)
@click.option("--replace", is_flag=True, help="Replace a non-empty database. Data that the backup lacks is lost.")
@click.option(
    "--tombstone-log", "log_paths", type=FILE, multiple=True, help="A log from another data directory's tombstones/."
)
def restore_backup(file: Path, replace: bool, log_paths: tuple[Path, ...]) -> None:
    """Restore the service's database from the backup FILE.

    The backup may come from either kind of database, so this also moves SQLite to PostgreSQL. It needs the encryption
    key of the backup. A running service uses the restored data immediately.

    Revocations and erasures after the backup are applied again, from the current database and the tombstone log.
    If neither is available, the API keys are disabled until `timbre keys enable`.
    """
    from timbre.services.container import create_services
    from timbre.services.models.speaker_loss import format_speakers
    from timbre.settings import load_settings

    result = create_services(load_settings()).restore.restore_backup(file, replace=replace, log_paths=log_paths)
    click.echo(f"Restored {result.speaker_count} speaker(s) from {file}.")
    if result.lost_speakers:
        click.echo(f"Removed the speakers that the backup lacks: {format_speakers(result.lost_speakers)}.")
    if result.quarantine_path:
        click.echo(f"Renamed the corrupt database to {result.quarantine_path}. Erasures do not reach it: delete it.")
    if not result.is_history_complete:
        click.echo(
            "Neither an up-to-date database nor an intact, current tombstone log was found. Speakers erased after "
            "the backup may be present: erase them again, or restore with --replace --tombstone-log FILE."
        )
    if result.disabled_keys:
        click.echo("These keys are disabled, because they may have been revoked after the backup:")
        for key in result.disabled_keys:
            click.echo(f"  {key.id:16}  {key.tenant_id:16}  {','.join(key.scopes):37}  {key.name}")
        click.echo("Enable the valid ones with `timbre keys enable ID...`, or all with `timbre keys enable --all`.")
