"""Maps raw scores to log-likelihood ratios, and false-accept rates to thresholds.

Each parameter is bilinear in the quality measures of the two sides: `template_measures @ matrix @ probe_measures`.
M and P are the numbers of template and probe measures.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from timbre.core.arrays import Floats
from timbre.engine.scoring.quality_measures import QualityMeasures
from timbre.engine.speaker_embedding import SpeakerEmbedding

COMMON_RATE, RARE_RATE = 0.1, 0.01
MIN_SPREAD = 0.1


@dataclass(frozen=True, eq=False)
class Calibration:
    min_measures: Floats  # (M,) measures are clipped to the calibrated range, never extrapolated
    max_measures: Floats  # (M,)
    slope: Floats  # (M, P)
    offset: Floats  # (M, P)
    common_quantile: Floats  # (M, P) the score that `common_rate` of the non-target trials exceed
    rare_quantile: Floats  # (M, P) the same for `rare_rate`
    min_slope: float
    false_accept_rates: Floats  # (Q,) ascending, within the range that the calibration data supports
    threshold_levels: Floats  # (Q,) on the normalized scale, where the common quantile is 0 and the rare one is 1
    contrast_axis: Floats  # principal between-speaker axis of embeddings, divided by the within-speaker deviation
    quality_measures: QualityMeasures = field(default_factory=QualityMeasures)
    common_rate: float = COMMON_RATE
    rare_rate: float = RARE_RATE
    min_spread: float = MIN_SPREAD  # between the two quantiles

    def compute_template_measures(self, embeddings: Sequence[SpeakerEmbedding]) -> Floats:
        return self._clip_measures(np.array(self.quality_measures.compute_measures(embeddings), np.float32))

    def compute_probe_measures(self, probes: Sequence[SpeakerEmbedding]) -> Floats:
        measures = np.array([self.quality_measures.compute_measures([probe]) for probe in probes], np.float32)
        return self._clip_measures(measures)[:, : self.quality_measures.probe_measure_count]

    def calibrate_scores(self, raw_scores: Floats, template_measures: Floats, probe_measures: Floats) -> Floats:
        """Return (templates, probes) log-likelihood ratios."""
        scores = np.maximum(template_measures @ (self.slope @ probe_measures.T), self.min_slope)
        scores *= raw_scores
        scores += template_measures @ (self.offset @ probe_measures.T)
        return scores

    def predict_nontarget_quantiles(self, template_measures: Floats, probe_measures: Floats) -> tuple[Floats, Floats]:
        """Return the (templates, probes) common quantiles, and the spreads from them to the rare quantiles."""
        spreads = template_measures @ ((self.rare_quantile - self.common_quantile) @ probe_measures.T)
        return template_measures @ (self.common_quantile @ probe_measures.T), np.maximum(spreads, self.min_spread)

    def compute_thresholds(
        self,
        template_measures: Floats,
        probe_measures: Floats,
        false_accept_rate: float,
        gallery_size: int = 1,
        threshold_offset: Floats | float = 0.0,
    ) -> Floats:
        """Return thresholds for an impostor who is scored against `gallery_size` templates. None is negative."""
        common_quantiles, spreads = self.predict_nontarget_quantiles(template_measures, probe_measures)
        trial_rate, min_rate = false_accept_rate / gallery_size, self.false_accept_rates[0]
        level = float(np.interp(math.log(trial_rate), np.log(self.false_accept_rates), self.threshold_levels))
        thresholds = common_quantiles + spreads * level + max(math.log(min_rate / trial_rate), 0)
        # Markov's inequality: a non-target likelihood ratio reaches 1 / rate with a probability of at most rate.
        min_threshold = 0 if false_accept_rate >= min_rate else -math.log(trial_rate)
        return np.maximum(thresholds, min_threshold) + spreads * threshold_offset

    def _clip_measures(self, measures: Floats) -> Floats:
        return np.minimum(np.maximum(measures, self.min_measures), self.max_measures)
