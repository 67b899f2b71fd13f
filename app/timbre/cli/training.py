"""The options and the output that `train` and `adapt` share."""

import json
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from timbre.cli.options import FILE_OR_DIRECTORY, json_option

_OPTIONS = (
    click.argument("corpus", type=FILE_OR_DIRECTORY),
    click.option(
        "--out",
        "output_directory",
        type=click.Path(file_okay=False, path_type=Path),
        required=True,
        help="The directory to write the bundle to.",
    ),
    click.option(
        "--dev",
        "dev_corpus",
        type=FILE_OR_DIRECTORY,
        help="A corpus of other speakers, for calibration.  [default: speakers held out of CORPUS]",
    ),
    click.option("--set", "overrides", metavar="KEY=VALUE", multiple=True, help="Override a recipe key."),
    click.option("--jobs", "thread_count", type=click.IntRange(1), help="Number of cores to use.  [default: all]"),
    click.option("--cluster", "cluster_address", metavar="ADDRESS", help="A Dask scheduler, such as tcp://HOST:8786."),
    json_option,
)


def add_training_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def run_training(output_directory: Path, as_json: bool, **arguments: Any) -> None:
    """Call `train_model` with `arguments`, and print the result."""
    from timbre.training.pipeline import train_model
    from timbre.training.progress import TerminalReporter

    with closing(TerminalReporter()) as progress:
        bundle = train_model(output_directory=output_directory, progress=progress, **arguments)
    metrics = bundle.description["figures"]
    if as_json:
        click.echo(json.dumps({"model": bundle.id, **metrics}))
    else:
        eer_text = f", with an EER of {metrics['eer']:.1f}% on the calibration speakers" if metrics else ""
        click.echo(f"Wrote the model {bundle.id} to {output_directory}{eer_text}.")
