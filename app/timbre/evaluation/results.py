"""The scores and decisions of a trial list, and the metrics derived from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from timbre.core.arrays import Floats, Mask
from timbre.corpus import SkippedRecording
from timbre.evaluation.metrics import (
    SRE08_COST,
    DetectionCost,
    ErrorCurve,
    compute_cllr,
    compute_eer_interval,
    compute_min_cllr,
)
from timbre.evaluation.trials import TrialList

_DETECTION_COSTS = {
    "dcf08": SRE08_COST,
    "dcf10": DetectionCost(0.001),
    "dcf_p01": DetectionCost(0.01),
    "dcf_p05": DetectionCost(0.05),
}


@dataclass(frozen=True, eq=False)
class Evaluation:
    trial_list: TrialList
    scores: Floats  # (N,) minus infinity for a failure to acquire: the probe or the whole enrollment was skipped
    accepted: Mask | None  # (N,) the decisions at the model's thresholds; None if it has no calibration
    skipped_recordings: Sequence[SkippedRecording]

    @cached_property
    def curve(self) -> ErrorCurve:
        return ErrorCurve.from_scores(self.scores, self.trial_list.is_target)

    @cached_property
    def metrics(self) -> dict[str, float]:
        """Rates are percentages. A failure to acquire counts as a rejection, and as a score of 0 in Cllr."""
        is_target, is_unscored = self.trial_list.is_target, np.isinf(self.scores)
        log_likelihood_ratios = np.where(is_unscored, 0, self.scores)
        eer_low, eer_high = compute_eer_interval(self.scores, is_target, self.trial_list.get_trial_speakers())
        return {
            "eer": 100 * self.curve.compute_eer(),
            "eer_low": 100 * eer_low,
            "eer_high": 100 * eer_high,
            **{f"min_{name}": self.curve.compute_min_dcf(cost) for name, cost in _DETECTION_COSTS.items()},
            **{f"actual_{name}": self.curve.compute_actual_dcf(cost) for name, cost in _DETECTION_COSTS.items()},
            "cllr": compute_cllr(log_likelihood_ratios, is_target),
            "min_cllr": compute_min_cllr(log_likelihood_ratios, is_target),
            **self._compute_decision_rates(),
            "false_reject_at_1": 100 * self.curve.compute_miss_rate(0.01),
            "false_reject_at_0_1": 100 * self.curve.compute_miss_rate(0.001),
            "refused": 100 * float(is_unscored.mean()),
            "targets": int(is_target.sum()),
            "nontargets": int((~is_target).sum()),
        }

    def build_summary(self) -> dict[str, object]:
        """Return `metrics` and the DET curve, in percent, as a JSON-serializable dictionary."""
        false_accepts, false_rejects = (
            np.round(100 * rates, 4).tolist() for rates in self.curve.sample_det_points(100)
        )
        return {**self.metrics, "det": {"false_accept": false_accepts, "false_reject": false_rejects}}

    def _compute_decision_rates(self) -> dict[str, float]:
        if self.accepted is None:
            return {}
        return {
            "false_accept": 100 * float(self.accepted[~self.trial_list.is_target].mean()),
            "false_reject": 100 * float((~self.accepted[self.trial_list.is_target]).mean()),
        }
