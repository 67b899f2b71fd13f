"""The GMM-UBM trainer: a background model and a cohort."""

from typing import Literal, Self

from pydantic import Field, model_validator

from timbre.engine.methods.gmm_ubm import GmmUbmMethod
from timbre.training.data.dataset import ShardedDataset
from timbre.training.data.splits import MIN_SPEAKER_COUNT
from timbre.training.data.stages import StageRunner
from timbre.training.methods.statistics import collect_statistics
from timbre.training.methods.supervector import SupervectorRecipe, fit_cohort, train_aligner
from timbre.training.recipes.schema import Section

_COHORT_RECORDING_COUNT = 3000  # only the cohort needs statistics, so a subset of the corpus suffices


class GmmUbmSection(Section):
    relevance: float = Field(16, gt=0, le=1000)


class GmmUbmRecipe(SupervectorRecipe):
    method: Literal["gmm-ubm"] = "gmm-ubm"
    gmm_ubm: GmmUbmSection = GmmUbmSection()

    @model_validator(mode="after")
    def _validate_covariance(self) -> Self:
        if self.ubm.covariance == "full":
            raise ValueError("the gmm-ubm method needs ubm.covariance = 'diagonal'")
        return self


def train_gmm_ubm(recipe: GmmUbmRecipe, dataset: ShardedDataset, stages: StageRunner) -> GmmUbmMethod:
    dataset = dataset.enable_augmentation(recipe.augment)
    method = GmmUbmMethod(train_aligner(recipe, dataset, stages), None, recipe.gmm_ubm.relevance)
    return _fit_cohort_on_subset(recipe, method, dataset, stages)


def adapt_gmm_ubm(
    recipe: GmmUbmRecipe, method: GmmUbmMethod, dataset: ShardedDataset, stages: StageRunner
) -> GmmUbmMethod:
    stages.progress.report_warning("GMM-UBM has no population model: only its cohort and calibration are refitted.")
    return _fit_cohort_on_subset(recipe, method, dataset.enable_augmentation(recipe.augment), stages)


def _fit_cohort_on_subset(
    recipe: GmmUbmRecipe, method: GmmUbmMethod, dataset: ShardedDataset, stages: StageRunner
) -> GmmUbmMethod:
    speaker_ids = sorted({entry.speaker_id for entry in dataset.entries})
    speaker_count = len(speaker_ids) * _COHORT_RECORDING_COUNT // len(dataset.entries) + MIN_SPEAKER_COUNT
    selected_ids = set(stages.create_rng().permutation(speaker_ids)[:speaker_count])
    dataset = dataset.select_entries([entry for entry in dataset.entries if entry.speaker_id in selected_ids])
    shards, _ = collect_statistics([method.aligner], dataset, stages)
    return fit_cohort(recipe.cohort, method, shards, recipe.seed)
