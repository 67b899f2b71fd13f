"""The trainer of i-vectors whose frames are aligned by a pretrained network instead of a UBM."""

from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field

from timbre.core.gmm import MIN_COUNT, MIN_VARIANCE, Gmm
from timbre.core.spectrum import FRAMES_PER_SECOND
from timbre.core.statistics import BaumWelchStatistics
from timbre.engine.frontend.features import FeatureExtractor
from timbre.engine.methods.embedding import EmbeddingMethod
from timbre.engine.methods.network_alignment import AlignmentNetwork, NetworkAligner, accumulate_aligned_statistics
from timbre.errors import InvalidCorpus, InvalidRecipe
from timbre.training.data.dataset import EntryShard, ShardedDataset
from timbre.training.data.example_loader import NO_SPEECH_MESSAGE, ExampleLoader
from timbre.training.data.splits import group_by_speaker, interleave_groups
from timbre.training.data.stages import StageRunner
from timbre.training.importers.onnx_network import locate_onnx_file
from timbre.training.methods.embedding.backend import BackendSection
from timbre.training.methods.embedding.ivector import IvectorSection
from timbre.training.methods.embedding.trainer import EmbeddingRecipe, adapt_embedding_method, train_embedding_method
from timbre.training.recipes.features import MfccSection
from timbre.training.recipes.network import NetworkRecipe
from timbre.training.recipes.schema import AdaptSection, AugmentSection, Section


class AlignmentSection(Section):
    excluded_classes: tuple[int, ...] = ()
    temperature: float = Field(1.0, ge=0.1, le=100)
    recordings: int = Field(500, ge=1, le=100_000)  # that estimate the Gaussian of each class
    frame_weight: float = Field(0.3, gt=0, le=1)
    max_seconds: float = Field(30, ge=1, le=600)


class NetworkAlignmentRecipe(NetworkRecipe):
    method: Literal["network-alignment"] = "network-alignment"
    augment: AugmentSection = AugmentSection()
    features: MfccSection = MfccSection()
    alignment: AlignmentSection = AlignmentSection()
    ivector: IvectorSection = IvectorSection()
    backend: BackendSection = BackendSection()
    adapt: AdaptSection = AdaptSection()

    def build_embedding_recipe(self) -> EmbeddingRecipe:
        return EmbeddingRecipe(augment=self.augment, ivector=self.ivector, backend=self.backend, adapt=self.adapt)


def train_network_alignment(
    recipe: NetworkAlignmentRecipe, dataset: ShardedDataset, stages: StageRunner
) -> EmbeddingMethod:
    aligner = stages.run_stage("network-aligner", partial(_train_aligner, recipe, dataset, stages))
    return train_embedding_method(recipe.build_embedding_recipe(), dataset, stages, aligner=aligner)


def adapt_network_alignment(
    recipe: NetworkAlignmentRecipe, method: EmbeddingMethod, dataset: ShardedDataset, stages: StageRunner
) -> EmbeddingMethod:
    return adapt_embedding_method(recipe.build_embedding_recipe(), method, dataset, stages)


def estimate_class_gaussians(statistics: BaumWelchStatistics) -> Gmm:
    """Add `MIN_COUNT` frames of the global distribution to each class, since a network never emits some classes."""
    assert statistics.squares is not None
    counts, prior_weight = statistics.counts + MIN_COUNT, MIN_COUNT / statistics.counts.sum()
    means, mean_squares = (
        (moments + prior_weight * moments.sum(axis=0)) / counts[:, None]
        for moments in (statistics.sums, statistics.squares)
    )
    parameters = counts / counts.sum(), means, np.maximum(mean_squares - means**2, MIN_VARIANCE)
    return Gmm(*(parameter.astype(np.float32) for parameter in parameters))


def _train_aligner(recipe: NetworkAlignmentRecipe, dataset: ShardedDataset, stages: StageRunner) -> NetworkAligner:
    section, feature_extractor = recipe.alignment, recipe.features.build_extractor()
    content = np.fromfile(locate_onnx_file(recipe.network), np.uint8)
    try:
        network = AlignmentNetwork(content, section.excluded_classes, section.temperature)
    except ValueError as error:
        raise InvalidRecipe(f"network: {recipe.network}: {error}.") from error
    groups = group_by_speaker(dataset.entries)
    entries = interleave_groups(groups[index] for index in stages.create_rng().permutation(len(groups)))
    dataset = dataset.select_entries(entries[: section.recordings]).enable_augmentation(recipe.augment)
    results = dataset.create_shards(stages).iterate_results(
        "class Gaussians", _accumulate_statistics, dataset.loader, feature_extractor, network
    )
    if not (shard_statistics := [statistics for statistics in results if statistics]):
        raise InvalidCorpus(NO_SPEECH_MESSAGE)
    ubm = estimate_class_gaussians(sum(shard_statistics[1:], shard_statistics[0]))
    max_count = section.frame_weight * section.max_seconds * FRAMES_PER_SECOND
    return NetworkAligner(feature_extractor, ubm, section.frame_weight, max_count, network)


def _accumulate_statistics(
    entries: EntryShard, loader: ExampleLoader, feature_extractor: FeatureExtractor, network: AlignmentNetwork
) -> BaumWelchStatistics | None:
    """Return the float64 total of a shard, or None if it has no usable entry."""
    total = None
    for example in loader.load_examples(entries):
        posteriors = network.compute_posteriors(example.utterance).astype(np.float64)
        frames = feature_extractor.extract_features(example.utterance)
        statistics = accumulate_aligned_statistics(frames, posteriors, second_order=True)
        total = total + statistics if total else statistics
    return total
