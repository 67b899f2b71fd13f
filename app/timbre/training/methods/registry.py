"""The trainer of each method, by the recipe key `method`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from timbre.engine.methods.gender_dependent import GenderDependentMethod
from timbre.engine.methods.protocol import Method
from timbre.training.data.dataset import ShardedDataset
from timbre.training.data.stages import StageRunner
from timbre.training.methods.embedding.trainer import EmbeddingRecipe, adapt_embedding_method, train_embedding_method
from timbre.training.methods.gender_dependent import adapt_gender_dependent, train_gender_dependent
from timbre.training.methods.gmm_ubm import GmmUbmRecipe, adapt_gmm_ubm, train_gmm_ubm
from timbre.training.methods.jfa.trainer import JfaRecipe, adapt_jfa, train_jfa
from timbre.training.methods.kaldi import KaldiRecipe, adapt_kaldi_method, train_kaldi_method
from timbre.training.methods.network_alignment import (
    NetworkAlignmentRecipe,
    adapt_network_alignment,
    train_network_alignment,
)
from timbre.training.methods.neural import NeuralRecipe, adapt_neural_method, train_neural_method
from timbre.training.recipes.schema import Recipe


@dataclass(frozen=True)
class Trainer[R: Recipe, M: Method]:
    recipe_type: type[R]
    train_method: Callable[[R, ShardedDataset, StageRunner], M]
    adapt_method: Callable[[R, M, ShardedDataset, StageRunner], M]


DEFAULT_METHOD = "ivector"
TRAINERS: dict[str, Trainer[Any, Any]] = {
    "ivector": Trainer(EmbeddingRecipe, train_embedding_method, adapt_embedding_method),
    "gmm-ubm": Trainer(GmmUbmRecipe, train_gmm_ubm, adapt_gmm_ubm),
    "jfa": Trainer(JfaRecipe, train_jfa, adapt_jfa),
    "neural": Trainer(NeuralRecipe, train_neural_method, adapt_neural_method),
    "network-alignment": Trainer(NetworkAlignmentRecipe, train_network_alignment, adapt_network_alignment),
    "kaldi": Trainer(KaldiRecipe, train_kaldi_method, adapt_kaldi_method),
}


def train_method(recipe: Recipe, dataset: ShardedDataset, stages: StageRunner) -> Method:
    train_on_dataset = partial(TRAINERS[recipe.method].train_method, recipe)
    if recipe.gender_dependent:
        return train_gender_dependent(train_on_dataset, recipe.augment, dataset, stages)
    return train_on_dataset(dataset, stages)


def adapt_method(recipe: Recipe, method: Method, dataset: ShardedDataset, stages: StageRunner) -> Method:
    adapt_to_dataset = partial(TRAINERS[recipe.method].adapt_method, recipe)
    if isinstance(method, GenderDependentMethod):
        return adapt_gender_dependent(adapt_to_dataset, method, dataset, stages)
    return adapt_to_dataset(method, dataset, stages)
