"""Training of the total-variability matrix T of an i-vector extractor."""

from functools import partial

from pydantic import Field

from timbre.core import subspace_em
from timbre.core.gmm import GaussianMixture
from timbre.core.statistics import BaumWelchStatistics
from timbre.core.subspace import FactorAnalysisModel
from timbre.core.subspace_em import Criterion, LatentMoments
from timbre.training.data.labeled_shards import LabeledStatistics
from timbre.training.data.shards import Shards
from timbre.training.data.stages import StageRunner
from timbre.training.methods.pca_initialization import initialize_subspace
from timbre.training.recipes.schema import Section


class IvectorSection(Section):
    rank: int = Field(200, ge=2, le=1000)
    criterion: Criterion = "em"
    iterations: int = Field(3, ge=0, le=100)
    update_variances: bool = False


def train_total_variability(
    section: IvectorSection,
    ubm: GaussianMixture,
    shards: Shards[LabeledStatistics],
    aligner_index: int,
    example_count: int,
    label: str,
    stages: StageRunner,
) -> FactorAnalysisModel:
    rank = stages.clamp_size("ivector.rank", section.rank, min(example_count // 2, ubm.means.size // 2))
    select_statistics = partial(_get_statistics, aligner_index=aligner_index)
    model = initialize_subspace(
        ubm.diagonal, rank, shards, select_statistics, label, stages, approximate=section.iterations >= 4
    )
    model = subspace_em.initialize_prior(section.criterion, model)
    for iteration in range(1, section.iterations + 1):
        moments = shards.sum_results(
            f"{label}, iteration {iteration}", _accumulate_moments, model, section.criterion, aligner_index
        )
        stages.progress.report_objective(f"{label} bound", iteration, moments.compute_lower_bound(ubm))
        if section.criterion != "em":
            stages.progress.report_objective(f"{label} spread of w", iteration, moments.compute_latent_rms())
        model = subspace_em.update_parameters(model, moments, section.criterion)
        del moments  # one gigabyte for the `paper` recipe
    return model


def _get_statistics(shard: LabeledStatistics, aligner_index: int) -> BaumWelchStatistics:
    return shard.statistics[aligner_index]


def _accumulate_moments(
    shard: LabeledStatistics, model: FactorAnalysisModel, criterion: Criterion, aligner_index: int
) -> LatentMoments:
    return subspace_em.accumulate_moments(model, shard.statistics[aligner_index], criterion)
