"""The recipe of an imported Kaldi model, which Timbre adapts and calibrates but does not train."""

from typing import Literal

from timbre.engine.methods.embedding import EmbeddingMethod
from timbre.errors import InvalidRecipe
from timbre.training.data.dataset import ShardedDataset
from timbre.training.data.stages import StageRunner
from timbre.training.methods.embedding.trainer import EmbeddingRecipe, adapt_embedding_method
from timbre.training.recipes.schema import AdaptSection, AugmentSection, CardSection, Recipe


class KaldiRecipe(Recipe):
    method: Literal["kaldi"] = "kaldi"
    augment: AugmentSection = AugmentSection()
    adapt: AdaptSection = AdaptSection()
    card: CardSection = CardSection(
        credits="The UBM, the extractor and the back end were trained with Kaldi, and keep their own license.",
        limits="- Kaldi's energy VAD selects the frames, so loud noise and music affect an embedding.",
    )


def train_kaldi_method(recipe: KaldiRecipe, dataset: ShardedDataset, stages: StageRunner) -> EmbeddingMethod:
    raise InvalidRecipe("method: a kaldi model is imported, not trained. Use `timbre models import-kaldi`.")


def adapt_kaldi_method(
    recipe: KaldiRecipe, method: EmbeddingMethod, dataset: ShardedDataset, stages: StageRunner
) -> EmbeddingMethod:
    """An empty `dataset` leaves the method unchanged, for calibration alone."""
    if not dataset.entries:
        return method
    return adapt_embedding_method(EmbeddingRecipe(augment=recipe.augment, adapt=recipe.adapt), method, dataset, stages)
