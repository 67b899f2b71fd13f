from pathlib import Path
from typing import Any

import click

from timbre.cli.options import model_option
from timbre.cli.training import add_training_options, run_training
from timbre.errors import InvalidRequest


@click.command("adapt")
@model_option
@add_training_options
def adapt_bundle(model: Path, output_directory: Path, **options: Any) -> None:
    """Adapt and recalibrate a bundle to your own speakers.

    CORPUS is as for `train`. It needs at least eight speakers; without --dev, some are held out for calibration.
    """
    from timbre.bundles import load_bundle

    if output_directory.resolve() == model.resolve():
        raise InvalidRequest(f"The adapted model would replace {model}. Specify another directory with --out.")
    run_training(output_directory, base_bundle=load_bundle(model), **options)
