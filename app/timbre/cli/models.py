import json
import shlex
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from timbre.cli.import_kaldi import import_kaldi_model
from timbre.cli.options import DIRECTORY, FILE_OR_DIRECTORY, json_option
from timbre.resources import SHIPPED_BUNDLE


@click.group("models")
def manage_models() -> None:
    """List, download and import models."""


manage_models.add_command(import_kaldi_model)


@manage_models.command("pull")
@click.argument("name")
@click.option(
    "--corpus",
    type=FILE_OR_DIRECTORY,
    help="Speech for the back end and calibration.  [default: 480 MB of openly licensed speech, downloaded]",
)
@click.option(
    "--out",
    "output_directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="The directory to write the bundle to.  [default: TIMBRE_DATA_DIR/bundles/NAME]",
)
@click.option(
    "--from",
    "source_directory",
    type=DIRECTORY,
    help="Download nothing: read the files from this directory, such as a copy of another machine's download cache.",
)
def pull_model(name: str, corpus: Path | None, output_directory: Path | None, source_directory: Path | None) -> None:
    """Download a pretrained network and build a calibrated bundle.

    `timbre models list` shows the names. An interrupted download resumes, and every file's SHA-256 is verified.
    """
    from timbre.settings import get_named_bundles_directory, load_settings
    from timbre.training.importers.pull import pull_network
    from timbre.training.importers.registry import get_network
    from timbre.training.progress import TerminalReporter

    network = get_network(name)
    model_argument = str(output_directory or name)
    if output_directory is None:
        data_directory = load_settings().data_dir
        data_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        output_directory = get_named_bundles_directory(data_directory) / name
    with closing(TerminalReporter()) as progress:
        bundle = pull_network(
            network, output_directory, corpus=corpus, source_directory=source_directory, progress=progress
        )
    click.echo(f"The model {bundle.id} passed the self-test and was written to {output_directory}.")
    click.echo(f"To use it for a new database: timbre serve --model {shlex.quote(model_argument)}")


@manage_models.command("list")
@json_option
def list_models(as_json: bool) -> None:
    """List the installed bundles and the networks that can be pulled."""
    from timbre.settings import get_named_bundles_directory, load_settings
    from timbre.training.importers.registry import NETWORKS

    directories = {"default": SHIPPED_BUNDLE}
    for path in sorted(get_named_bundles_directory(load_settings().data_dir).glob("*/bundle.json")):
        directories[path.parent.name] = path.parent
    licenses = {"default": "Apache-2.0"} | {name: network.license for name, network in NETWORKS.items()}
    rows: list[dict[str, Any]] = []
    for name in directories | NETWORKS:
        directory = directories.get(name)
        byte_count = (
            sum(path.stat().st_size for path in directory.iterdir()) if directory else NETWORKS[name].byte_count
        )
        rows.append(
            {
                "name": name,
                "status": "installed" if directory else "available",
                "bytes": byte_count,
                "license": licenses.get(name),
                "path": str(directory) if directory else None,
            }
        )
    if as_json:
        click.echo(json.dumps(rows))
        return
    line_format = f"{{:{max(len(row['name']) for row in rows)}}}  {{:9}}  {{:>6}}  {{:10}}  {{}}"
    click.echo(line_format.format("NAME", "STATUS", "SIZE", "LICENSE", "SOURCE"))
    for row in rows:
        source = row["path"] or NETWORKS[row["name"]].description
        size = f"{row['bytes'] / 1e6:.0f} MB"
        click.echo(line_format.format(row["name"], row["status"], size, row["license"] or "unknown", source))
