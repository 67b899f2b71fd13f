"""I-vector extraction."""

from collections.abc import Sequence
from dataclasses import dataclass

from timbre.core.arrays import Floats
from timbre.core.lda import normalize_length
from timbre.core.statistics import BaumWelchStatistics, stack_statistics
from timbre.core.subspace import FactorAnalysisModel
from timbre.engine.frontend.utterance import Utterance
from timbre.engine.methods.alignment import Aligner


@dataclass(frozen=True, eq=False)
class IvectorExtractor:
    aligner: Aligner
    total_variability: FactorAnalysisModel

    def accumulate_statistics(self, utterance: Utterance) -> BaumWelchStatistics:
        return self.aligner.align_utterance(utterance)

    def extract_vectors(self, statistics: Sequence[BaumWelchStatistics]) -> Floats:
        return self.extract_ivectors(stack_statistics(statistics))

    def extract_ivectors(self, statistics: BaumWelchStatistics) -> Floats:
        """Return length-normalized i-vectors, centered on the prior mean, from stacked statistics."""
        return normalize_length(self.total_variability.estimate_factors(statistics) - self.total_variability.prior_mean)
