import sys
from pathlib import Path

import click

from timbre.cli.options import FILE_OR_DIRECTORY, jobs_option, model_option
from timbre.errors import InvalidCorpus


@click.command("embed")
@click.argument("corpus_path", metavar="LIST", type=FILE_OR_DIRECTORY)
@click.option(
    "--out",
    "output_path",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The output file: .npz for NumPy, or .ark for a Kaldi archive with its .scp file.",
)
@model_option
@jobs_option
def embed_recordings(corpus_path: Path, output_path: Path, model: Path, jobs: int) -> None:
    """Write the embedding of each recording, keyed by its path or utterance id.

    LIST is a manifest, a file of paths, a directory of recordings or a Kaldi data directory. Unusable recordings are
    reported on standard error and skipped.
    """
    from tqdm import tqdm

    from timbre.bundles import load_model
    from timbre.corpus import SkippedRecording, read_corpus
    from timbre.corpus.embedding_files import open_embedding_writer
    from timbre.evaluation import embed_corpus

    entries_by_id = {entry.id: entry for entry in read_corpus(corpus_path)}
    entries = list(entries_by_id.values())
    written_count = 0
    with (
        open_embedding_writer(output_path, entries_by_id) as write_embedding,
        tqdm(entries, unit=" files", leave=False, disable=None) as progress_bar,
    ):
        loaded_model = load_model(model)
        for entry, result in zip(progress_bar, embed_corpus(loaded_model, entries, jobs), strict=True):
            if isinstance(result, SkippedRecording):
                progress_bar.write(result.message, sys.stderr)
            else:
                write_embedding(entry.id, loaded_model.export_embedding(result))
                written_count += 1
        if not written_count:
            raise InvalidCorpus(f"None of the recordings in {corpus_path} is usable.")
    click.echo(f"Wrote {written_count:,} of {len(entries):,} embeddings to {output_path}", err=True)
