from dataclasses import dataclass

from timbre.core.arrays import Floats
from timbre.core.gmm import GaussianMixture
from timbre.core.statistics import BaumWelchStatistics
from timbre.engine.frontend.features import FeatureExtractor
from timbre.engine.frontend.utterance import Utterance


@dataclass(frozen=True, eq=False)
class Aligner:
    """A feature extractor and its universal background model, which together produce Baum-Welch statistics."""

    feature_extractor: FeatureExtractor
    ubm: GaussianMixture
    frame_weight: float  # posterior scale, because adjacent frames are not independent
    max_count: float  # limit of the total count: more speech refines the statistics but adds no confidence

    def accumulate_statistics(self, frames: Floats, second_order: bool = False) -> BaumWelchStatistics:
        return self._scale_counts(self.ubm.accumulate_statistics(frames, second_order), len(frames))

    def align_utterance(self, utterance: Utterance, second_order: bool = False) -> BaumWelchStatistics:
        return self.accumulate_statistics(self.feature_extractor.extract_features(utterance), second_order)

    def _scale_counts(self, statistics: BaumWelchStatistics, frame_count: int) -> BaumWelchStatistics:
        return statistics.scale_counts(min(self.frame_weight, self.max_count / frame_count))
