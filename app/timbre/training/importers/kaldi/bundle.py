"""From the files of a Kaldi recipe to a bundle."""

from collections.abc import Sequence
from pathlib import Path

from timbre.bundles import Bundle, load_detector, save_bundle, validate_output_directory
from timbre.engine.model import Model
from timbre.training.importers.kaldi.conversion import convert_kaldi_model
from timbre.training.methods.kaldi import KaldiRecipe
from timbre.training.model_card import build_metadata
from timbre.training.pipeline import train_model
from timbre.training.progress import ProgressReporter

_UNCALIBRATED_MODEL_CARD = """\
# Model card

A speaker-verification model for Timbre, imported from Kaldi. {card.credits}

## Limits

- It has no calibration: it can embed and evaluate, but makes no decisions until `timbre adapt` calibrates it.
{card.limits}
"""


def import_kaldi_bundle(
    directories: Sequence[Path], output_directory: Path, dev_corpus: Path | None, progress: ProgressReporter
) -> Bundle:
    """Save the model in `directories`. Calibrate it on `dev_corpus`, if there is one."""
    validate_output_directory(output_directory)
    recipe, model = KaldiRecipe(), Model(load_detector(), convert_kaldi_model(directories, progress), None)
    metadata = build_metadata(recipe, [], [], [], {}, None)
    if dev_corpus is None:
        return save_bundle(output_directory, model, metadata, _UNCALIBRATED_MODEL_CARD.format(card=recipe.card))
    base_bundle = Bundle("", model, metadata)
    return train_model([], output_directory, dev_corpus=dev_corpus, base_bundle=base_bundle, progress=progress)
