"""The gain from `timbre adapt` on a population that is excluded from training.

    python -m benchmarks.adaptation CORPUS PREFIX LIST TRIALS [--recipe NAME] [--set KEY=VALUE]...

Speakers whose ids start with PREFIX are the adaptation set. LIST and TRIALS have other speakers of that population.
"""

import tempfile
from pathlib import Path

from benchmarks.common import create_parser
from benchmarks.tables import print_table
from timbre import evaluate_model, train_model
from timbre.corpus import read_corpus
from timbre.evaluation import read_trial_list

COLUMNS = {
    "EER %": "{eer:.2f}",
    "minDCF08": "{min_dcf08:.3f}",
    "Cllr": "{cllr:.3f}",
    "False accepts %": "{false_accept:.2f}",
    "False rejects %": "{false_reject:.1f}",
}


def run_benchmark():
    parser = create_parser(__doc__)
    for name, argument_type in (("corpus", Path), ("prefix", str), ("list", Path), ("trials", Path)):
        parser.add_argument(name, type=argument_type)
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    entries = read_corpus(options.corpus, require_speakers=True)
    adaptation_entries = [entry for entry in entries if entry.speaker_id.startswith(options.prefix)]
    training_entries = [entry for entry in entries if not entry.speaker_id.startswith(options.prefix)]
    trial_list = read_trial_list(options.trials, read_corpus(options.list))

    with tempfile.TemporaryDirectory() as directory:
        base_bundle = train_model(
            training_entries, directory, options.recipe, overrides=options.set, thread_count=options.jobs
        )
        adapted_bundle = train_model(adaptation_entries, directory, base_bundle=base_bundle, thread_count=options.jobs)
    rows = []
    for label, bundle in (("base", base_bundle), ("adapted", adapted_bundle)):
        metrics = evaluate_model(bundle.model, trial_list, jobs=options.jobs).metrics
        rows.append([label, *(cell_format.format_map(metrics) for cell_format in COLUMNS.values())])
    print_table(["Model", *COLUMNS], rows)


if __name__ == "__main__":
    run_benchmark()
