"""The JFA trainer: steps 1 to 3 of Hu."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

from pydantic import Field

from timbre.core.gmm import GaussianMixture, Gmm
from timbre.core.statistics import BaumWelchStatistics
from timbre.engine.methods.jfa import JfaMethod, JfaModel
from timbre.training.data.dataset import ShardedDataset
from timbre.training.data.labeled_shards import LabeledStatistics, count_classes
from timbre.training.data.shards import Shards
from timbre.training.data.stages import StageRunner
from timbre.training.methods.jfa import em
from timbre.training.methods.pca_initialization import initialize_subspace
from timbre.training.methods.statistics import MIN_RELIABLE_CLASS_COUNT, SINGLE_RECORDING_WARNING, collect_statistics
from timbre.training.methods.supervector import SupervectorRecipe, fit_cohort, train_aligner
from timbre.training.recipes.schema import AdaptSection, Section


class JfaSection(Section):
    speaker_rank: int = Field(150, ge=1, le=600)
    channel_rank: int = Field(50, ge=1, le=300)
    iterations: int = Field(3, ge=0, le=100)
    relevance: float = Field(10, gt=0)
    scoring: Literal["exact", "linear"] = "exact"


class JfaBackendSection(Section):
    min_recordings: int = Field(3, ge=1)


class JfaRecipe(SupervectorRecipe):
    method: Literal["jfa"] = "jfa"
    jfa: JfaSection = JfaSection()
    backend: JfaBackendSection = JfaBackendSection()
    adapt: AdaptSection = AdaptSection()


def train_jfa(recipe: JfaRecipe, dataset: ShardedDataset, stages: StageRunner) -> JfaMethod:
    section, dataset = recipe.jfa, dataset.enable_augmentation(recipe.augment)
    aligner = train_aligner(recipe, dataset, stages)
    ubm = aligner.ubm.diagonal
    dataset = _filter_speakers(dataset, recipe.backend.min_recordings)
    shards, example_count = collect_statistics([aligner], dataset, stages, second_order=True)
    class_count = shards.sum_results("counting speakers", count_classes)
    if example_count == class_count:
        stages.progress.report_warning(SINGLE_RECORDING_WARNING)
    max_rank = ubm.means.size // 4
    speaker_rank = stages.clamp_size("jfa.speaker_rank", section.speaker_rank, min(class_count // 2, max_rank))
    max_channel_rank = min((example_count - class_count) // 2, max_rank)
    channel_rank = stages.clamp_size("jfa.channel_rank", section.channel_rank, max_channel_rank)
    jfa_model = em.initialize_model(
        initialize_subspace(ubm, speaker_rank, shards, _sum_speaker_rows, "v", stages),
        initialize_subspace(ubm, channel_rank, shards, partial(_remove_speaker_offsets, ubm=ubm), "u", stages),
    )
    jfa_model = _run_em(jfa_model, em.update_parameters, section.iterations, aligner.ubm, shards, stages)
    method = JfaMethod(aligner, None, em.smooth_residual(jfa_model, section.relevance), section.scoring == "linear")
    return fit_cohort(recipe.cohort, method, shards, recipe.seed)


def adapt_jfa(recipe: JfaRecipe, method: JfaMethod, dataset: ShardedDataset, stages: StageRunner) -> JfaMethod:
    """Run one iteration: each further one would give the base model less weight than `adapt.weight`."""
    dataset = dataset.enable_augmentation(recipe.augment)
    shards, _ = collect_statistics([method.aligner], dataset, stages, second_order=True)
    update_model = partial(em.adapt_parameters, prior_weight=recipe.adapt.weight)
    jfa_model = _run_em(method.jfa_model, update_model, 1, method.aligner.ubm, shards, stages)
    return fit_cohort(recipe.cohort, replace(method, jfa_model=jfa_model), shards, recipe.seed)


def _filter_speakers(dataset: ShardedDataset, min_recording_count: int) -> ShardedDataset:
    """Drop speakers with too few recordings to separate speaker from channel, unless too few speakers would remain."""
    recording_counts = Counter(entry.speaker_id for entry in dataset.entries)
    speaker_ids = {speaker_id for speaker_id, count in recording_counts.items() if count >= min_recording_count}
    if len(speaker_ids) < MIN_RELIABLE_CLASS_COUNT:
        return dataset
    return dataset.select_entries([entry for entry in dataset.entries if entry.speaker_id in speaker_ids])


def _run_em(
    jfa_model: JfaModel,
    update_model: Callable[[JfaModel, em.JfaMoments], JfaModel],
    iteration_count: int,
    ubm: GaussianMixture,
    shards: Shards[LabeledStatistics],
    stages: StageRunner,
) -> JfaModel:
    for iteration in range(1, iteration_count + 1):
        moments = shards.sum_results(f"JFA, iteration {iteration}", _accumulate_moments, jfa_model)
        stages.progress.report_objective("JFA bound", iteration, moments.joint.compute_lower_bound(ubm))
        jfa_model = update_model(jfa_model, moments)
    return jfa_model


def _accumulate_moments(shard: LabeledStatistics, jfa_model: JfaModel) -> em.JfaMoments:
    return em.accumulate_moments(jfa_model, shard.statistics[0], shard.labels.class_indices)


def _sum_speaker_rows(shard: LabeledStatistics) -> BaumWelchStatistics:
    return em.sum_speaker_rows(shard.statistics[0], shard.labels.class_indices)


def _remove_speaker_offsets(shard: LabeledStatistics, ubm: Gmm) -> BaumWelchStatistics:
    return em.remove_speaker_offsets(shard.statistics[0], shard.labels.class_indices, ubm.means)
