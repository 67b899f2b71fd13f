"""Initialization of a factor analysis model by randomized PCA over shards."""

from collections.abc import Callable

from timbre.core.arrays import Floats
from timbre.core.gmm import Gmm
from timbre.core.pca_initialization import PcaSketch, accumulate_sketch, sample_random_basis
from timbre.core.statistics import BaumWelchStatistics
from timbre.core.subspace import FactorAnalysisModel
from timbre.training.data.labeled_shards import LabeledStatistics
from timbre.training.data.shards import Shards
from timbre.training.data.stages import StageRunner

type _StatisticsSelector = Callable[[LabeledStatistics], BaumWelchStatistics]

_PASS_COUNT, _APPROXIMATE_PASS_COUNT = 4, 2


def initialize_subspace(
    ubm: Gmm,
    rank: int,
    shards: Shards[LabeledStatistics],
    select_statistics: _StatisticsSelector,
    label: str,
    stages: StageRunner,
    *,
    approximate: bool = False,
) -> FactorAnalysisModel:
    """Fit the supervectors of `select_statistics(shard)`. `approximate` suffices if several EM iterations follow."""
    basis = sample_random_basis(ubm, rank, stages.create_rng())
    for pass_number in range(1, (_APPROXIMATE_PASS_COUNT if approximate else _PASS_COUNT) + 1):
        sketch = shards.sum_results(f"{label}, PCA pass {pass_number}", _compute_sketch, ubm, basis, select_statistics)
        basis = sketch.compute_basis()
    return sketch.build_model(ubm)


def _compute_sketch(
    shard: LabeledStatistics, ubm: Gmm, basis: Floats, select_statistics: _StatisticsSelector
) -> PcaSketch:
    return accumulate_sketch(ubm, basis, select_statistics(shard))
