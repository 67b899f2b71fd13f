"""Table 2 of He et al. on another corpus, with additional rows for `em`, GMM-UBM and JFA.

    python -m benchmarks.paper_table CORPUS LIST TRIALS [--set KEY=VALUE]...

Every row is a bundle trained with the `paper` recipe at a smaller size, and scored as by `timbre evaluate`.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.common import create_parser
from benchmarks.tables import print_table
from timbre import evaluate_model, train_model
from timbre.corpus import read_corpus
from timbre.evaluation import read_trial_list
from timbre.training.methods.registry import TRAINERS
from timbre.training.progress import ProgressReporter
from timbre.training.recipes.loading import load_recipe

SIZES = ["ubm.components=128", "ubm.frames=200000", "ivector.rank=100", "backend.lda=100", "calibration.recordings=120"]
CRITERIA = ["ml", "map-me", "map-ebm", "mml", "em"]
SCORING_OVERRIDES = {"cosine": ["backend.scoring=cosine", "backend.lda=0", "backend.wccn=false"], "PLDA": []}
COLUMNS = {"EER %": "{eer:.2f}", "95% interval": "{eer_low:.1f} to {eer_high:.1f}", "minDCF08": "{min_dcf08:.3f}"}

# All rows use one checkpoint directory. Each retains the stages that its recipe has in common with the previous row.
ALIGNMENT_STAGES = {"aligners"}
STATISTICS_STAGES = ALIGNMENT_STAGES | {"statistics"}
VECTOR_STAGES = STATISTICS_STAGES | {"total-variability-0", "vectors"}


class LowerBoundLogger(ProgressReporter):
    def report_objective(self, curve_name, iteration, value):
        if curve_name.endswith("bound"):
            print(f"  {curve_name}, iteration {iteration}: {value:.4f}", file=sys.stderr)


def iterate_systems(overrides):
    """Yield each row's label, its recipe, and the ids of the stages that it reuses."""
    for criterion in CRITERIA:
        for scoring, stage_ids in zip(SCORING_OVERRIDES, (STATISTICS_STAGES, VECTOR_STAGES), strict=True):
            row_overrides = [*SIZES, *overrides, f"ivector.criterion={criterion}", *SCORING_OVERRIDES[scoring]]
            yield f"{criterion}, {scoring}", load_recipe("paper", row_overrides), stage_ids
    base_recipe = load_recipe("paper", [*SIZES, *overrides])
    yield "GMM-UBM", convert_recipe(base_recipe, "gmm-ubm"), ALIGNMENT_STAGES
    yield "JFA, exact", convert_recipe(base_recipe, "jfa"), ALIGNMENT_STAGES
    yield "JFA, linear", convert_recipe(base_recipe, "jfa", jfa={"scoring": "linear"}), STATISTICS_STAGES


def convert_recipe(recipe, method, **sections):
    """Return a recipe for `method` with the features, UBM and calibration of `recipe`."""
    shared_keys = {"seed", "gender_dependent", "augment", "features", "ubm", "calibration"}
    return TRAINERS[method].recipe_type.model_validate(recipe.model_dump(include=shared_keys) | sections)


def delete_other_stages(checkpoint_directory, stage_ids):
    for path in list(checkpoint_directory.glob("*/*/*")):  # version, "stages" or "shards", stage id
        if path.stem not in stage_ids:
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def measure_systems(options):
    entries = read_corpus(options.corpus, require_speakers=True)
    trial_list = read_trial_list(options.trials, read_corpus(options.list))
    with tempfile.TemporaryDirectory() as directory:
        checkpoint_directory = Path(directory, "checkpoints")
        for label, recipe, stage_ids in iterate_systems(options.set):
            delete_other_stages(checkpoint_directory, stage_ids)
            bundle = train_model(
                entries,
                Path(directory, "model"),
                recipe,
                progress=LowerBoundLogger(),
                checkpoint_directory=checkpoint_directory,
                thread_count=options.jobs,
            )
            metrics = evaluate_model(bundle.model, trial_list, jobs=options.jobs).metrics
            yield [label, *(cell_format.format_map(metrics) for cell_format in COLUMNS.values())]


def run_benchmark():
    parser = create_parser(__doc__)
    for name in ("corpus", "list", "trials"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a key of the `paper` recipe")
    parser.add_argument("--jobs", type=int, default=1)
    print_table(["System", *COLUMNS], measure_systems(parser.parse_args()))


if __name__ == "__main__":
    run_benchmark()
