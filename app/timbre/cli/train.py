from typing import Any

import click

from timbre.cli.training import add_training_options, run_training


@click.command("train")
@click.option(
    "--recipe",
    metavar="NAME_OR_FILE",
    default="default",
    show_default=True,
    help="A TOML file, or default, tiny, kaldi-like, paper, gmm-ubm, jfa or neural.",
)
@add_training_options
def train_bundle(**options: Any) -> None:
    """Train a model bundle.

    CORPUS is a manifest (TSV, CSV or JSON Lines, with `path` and `speaker`), a directory with one subdirectory per
    speaker, or a Kaldi data directory.
    """
    run_training(**options)
