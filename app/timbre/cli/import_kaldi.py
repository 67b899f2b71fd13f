from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import click

from timbre.cli.options import DIRECTORY, FILE_OR_DIRECTORY


@click.command("import-kaldi")
@click.argument("directories", metavar="DIR...", type=DIRECTORY, nargs=-1, required=True)
@click.option(
    "--out",
    "output_directory",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="The directory to write the bundle to.",
)
@click.option(
    "--dev",
    "dev_corpus",
    metavar="LIST",
    type=FILE_OR_DIRECTORY,
    help="A corpus for calibration, of speakers that the model was not trained on.",
)
def import_kaldi_model(directories: Sequence[Path], output_directory: Path, dev_corpus: Path | None) -> None:
    """Convert a Kaldi i-vector model to a bundle.

    Together, the directories must contain final.ubm or final.dubm, final.ie, mean.vec, plda, mfcc.conf and vad.conf,
    and may contain transform.mat and delta_opts. Without --dev the bundle can embed and evaluate, but not decide.
    """
    from timbre.training.importers.kaldi.bundle import import_kaldi_bundle
    from timbre.training.progress import TerminalReporter

    with closing(TerminalReporter()) as progress:
        bundle = import_kaldi_bundle(directories, output_directory, dev_corpus, progress)
    click.echo(f"Wrote the model {bundle.id} to {output_directory}.")
    if dev_corpus is None:
        click.echo("It has no calibration. Before serving it, run `timbre adapt`, or import it with --dev.")
