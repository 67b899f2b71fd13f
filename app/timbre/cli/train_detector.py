from contextlib import closing
from pathlib import Path

import click

from timbre.cli.options import FILE_OR_DIRECTORY


@click.command("train-detector")
@click.argument("corpus_path", metavar="CORPUS", type=FILE_OR_DIRECTORY)
@click.option("--noise", "noise_path", type=FILE_OR_DIRECTORY, required=True, help="Recordings without speech.")
@click.option("--rooms", "impulse_response_path", type=FILE_OR_DIRECTORY, required=True, help="Room impulse responses.")
@click.option(
    "--out",
    "output_directory",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="The output directory.",
)
@click.option(
    "--clips",
    "recording_count",
    type=click.IntRange(1),
    default=8000,
    show_default=True,
    help="The number of recordings to sample from CORPUS.",
)
@click.option(
    "--batches",
    "batch_count",
    type=click.IntRange(1),
    default=70_000,
    show_default=True,
    help="The number of optimizer steps.",
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="The random seed.")
def train_detector(
    corpus_path: Path,
    noise_path: Path,
    impulse_response_path: Path,
    output_directory: Path,
    recording_count: int,
    batch_count: int,
    seed: int,
) -> None:
    """Train the voice activity detection (VAD) network.

    Rarely needed: `timbre train` copies the detector in models/speech-detector into each bundle.
    """
    from timbre.bundles import save_detector
    from timbre.corpus import read_corpus
    from timbre.training import detector
    from timbre.training.progress import TerminalReporter

    corpora = [read_corpus(path) for path in (corpus_path, noise_path, impulse_response_path)]
    output_directory.mkdir(parents=True, exist_ok=True)
    with closing(TerminalReporter()) as progress:
        speech_detector = detector.train_detector(
            *corpora, recording_count=recording_count, batch_count=batch_count, seed=seed, progress=progress
        )
    save_detector(output_directory, speech_detector)
    click.echo(f"Wrote the detector to {output_directory}")
