import json
import os
from collections.abc import Sequence
from pathlib import Path

import click

from timbre.cli.options import FILE, FILE_OR_DIRECTORY, jobs_option, json_option, max_false_accept_option, models_option
from timbre.errors import InvalidCorpus


@click.command("evaluate")
@click.argument("corpus_path", metavar="LIST", type=FILE_OR_DIRECTORY)
@click.argument("trials_path", metavar="TRIALS", type=FILE)
@models_option
@click.option(
    "--out",
    "output_directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="The output directory for the scores, metrics and HTML report.",
)
@max_false_accept_option
@jobs_option
@json_option
def evaluate_models(
    corpus_path: Path,
    trials_path: Path,
    models: Sequence[Path],
    output_directory: Path | None,
    max_false_accept: float,
    jobs: int,
    as_json: bool,
) -> None:
    """Measure a model's error rates on a trial list.

    LIST is a manifest, a directory of recordings or a Kaldi data directory. TRIALS is a table with model, probe and
    label columns, or a Kaldi or VoxCeleb trial list.
    """
    from tqdm import tqdm

    from timbre.bundles import load_model
    from timbre.corpus import read_corpus
    from timbre.evaluation import evaluate_model, read_trial_list, report

    trial_list = read_trial_list(trials_path, read_corpus(corpus_path))
    loaded_models = {name: load_model(directory) for name, directory in _assign_model_names(models).items()}
    if output_directory:
        output_directory.mkdir(parents=True, exist_ok=True)
    recording_count = len(trial_list.list_used_entry_indices())
    evaluations = {}
    for name, model in loaded_models.items():
        with tqdm(desc=name, total=recording_count, unit=" files", leave=False, disable=None) as progress_bar:
            evaluations[name] = evaluation = evaluate_model(
                model, trial_list, max_false_accept=max_false_accept, jobs=jobs, on_progress=progress_bar.update
            )
        for skipped_recording in evaluation.skipped_recordings:
            click.echo(f"{name}: {skipped_recording.message}", err=True)
        if evaluation.metrics["refused"] == 100:
            raise InvalidCorpus("No trial could be scored: the probe or the enrollment of each was skipped.")

    metrics = [{"name": name, "model": model.id, **evaluations[name].metrics} for name, model in loaded_models.items()]
    metrics_json = json.dumps(metrics if len(metrics) > 1 else metrics[0])
    click.echo(metrics_json if as_json else report.format_table(evaluations))
    if output_directory:
        (output_directory / "figures.json").write_text(metrics_json + "\n")
        report.write_scores(output_directory / "scores.tsv", evaluations)
        html = report.render_html_report(trials_path.name, evaluations)
        (output_directory / "report.html").write_text(html, "utf-8", "backslashreplace")
        click.echo(f"Wrote report.html, scores.tsv and figures.json to {output_directory}", err=True)


def _assign_model_names(directories: Sequence[Path]) -> dict[str, Path]:
    """Name each bundle by its directory name, or by its whole path if the directory names are not unique."""
    directories_by_name = {Path(os.path.abspath(directory)).name: directory for directory in directories}
    if len(directories_by_name) == len(directories):
        return directories_by_name
    return {str(directory): directory for directory in directories}
