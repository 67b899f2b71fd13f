"""Detection metrics. Rates are fractions, and a score equal to the threshold is accepted."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from timbre.core.arrays import Floats, Integers, Mask

_BOOTSTRAP_SAMPLE_COUNT = 400
_MAX_BOOTSTRAP_TRIALS = 25_000  # per class; the speaker count, not the trial count, determines the interval's width


@dataclass(frozen=True)
class DetectionCost:
    """NIST's detection cost function (DCF), normalized so that the better constant decision costs 1."""

    target_prior: float
    miss_cost: float = 1.0
    false_alarm_cost: float = 1.0

    @property
    def _false_alarm_weight(self) -> float:
        return self.false_alarm_cost * (1 - self.target_prior) / (self.miss_cost * self.target_prior)

    @property
    def bayes_threshold(self) -> float:
        """The threshold that minimizes the cost of calibrated log-likelihood ratios."""
        return float(np.log(self._false_alarm_weight))

    def compute_cost(self, miss_rates: Floats, false_alarm_rates: Floats) -> Floats:
        return (miss_rates + self._false_alarm_weight * false_alarm_rates) / min(1.0, self._false_alarm_weight)


SRE08_COST = DetectionCost(0.01, miss_cost=10)


@dataclass(frozen=True, eq=False)
class ErrorCurve:
    """The miss rate and false-alarm rate at each distinct threshold."""

    thresholds: Floats  # (N,) ascending; the last is infinite
    miss_rates: Floats  # (N,)
    false_alarm_rates: Floats  # (N,)

    @classmethod
    def from_scores(cls, scores: Floats, is_target: Mask) -> ErrorCurve:
        """Requires both target and non-target trials. A score of minus infinity is never accepted."""
        target_scores, nontarget_scores = np.sort(scores[is_target]), np.sort(scores[~is_target])
        thresholds = np.append(np.unique(scores[np.isfinite(scores)]), np.inf)
        miss_counts = np.searchsorted(target_scores, thresholds)
        false_alarm_counts = len(nontarget_scores) - np.searchsorted(nontarget_scores, thresholds)
        return cls(thresholds, miss_counts / len(target_scores), false_alarm_counts / len(nontarget_scores))

    def compute_eer(self) -> float:
        """Return the equal error rate: the minimum over thresholds of the larger error rate."""
        return float(np.maximum(self.miss_rates, self.false_alarm_rates).min())

    def compute_min_dcf(self, cost: DetectionCost) -> float:
        return float(cost.compute_cost(self.miss_rates, self.false_alarm_rates).min())

    def compute_actual_dcf(self, cost: DetectionCost) -> float:
        """Return the cost at `cost.bayes_threshold`."""
        index = np.searchsorted(self.thresholds, cost.bayes_threshold)
        return float(cost.compute_cost(self.miss_rates[index], self.false_alarm_rates[index]))

    def compute_miss_rate(self, max_false_alarm_rate: float) -> float:
        """Return the lowest miss rate whose false-alarm rate is at most `max_false_alarm_rate`."""
        return float(self.miss_rates[np.argmax(self.false_alarm_rates <= max_false_alarm_rate)])

    def sample_det_points(self, max_count: int) -> tuple[Floats, Floats]:
        """Return false-alarm rates and miss rates at up to `max_count` points, evenly spaced on probit axes."""
        miss_probits, false_alarm_probits = special.ndtri(
            np.clip([self.miss_rates, self.false_alarm_rates], 1e-6, 1 - 1e-6)
        )
        positions = miss_probits - false_alarm_probits
        indices = np.unique(np.searchsorted(positions, np.linspace(positions[0], positions[-1], max_count)))
        return self.false_alarm_rates[indices], self.miss_rates[indices]


def compute_cllr(log_likelihood_ratios: Floats, is_target: Mask) -> float:
    """Return the log-likelihood-ratio cost in bits (Brümmer and du Preez, 2006); ratios of 0 cost 1."""
    signed_ratios = np.where(is_target, -log_likelihood_ratios, log_likelihood_ratios)
    losses = np.logaddexp(0, signed_ratios, dtype=np.float64) / np.log(2)
    return float(losses[is_target].mean() + losses[~is_target].mean()) / 2


def compute_min_cllr(scores: Floats, is_target: Mask) -> float:
    """Return Cllr after the optimal monotonic calibration, which isotonic regression finds."""
    _, ranks, counts = np.unique(scores, return_inverse=True, return_counts=True)
    posteriors = optimize.isotonic_regression(np.bincount(ranks, is_target) / counts, weights=counts).x
    log_likelihood_ratios = special.logit(posteriors.clip(0, 1)) - special.logit(is_target.mean())
    return compute_cllr(log_likelihood_ratios[ranks], is_target)


def compute_eer_interval(scores: Floats, is_target: Mask, speakers: Integers) -> tuple[float, float]:
    """Return the 95% confidence interval of the EER from a bootstrap over speakers.

    `speakers` is (2, N): the labels of each trial's enrollment and probe. Trials with a common speaker are correlated,
    so a bootstrap over trials would give an interval several times too narrow.
    """
    order = np.argsort(scores)
    targets, nontargets = (_subsample_trials(order[mask]) for mask in (is_target[order], ~is_target[order]))
    thresholds = np.append(np.unique(scores[targets]), np.inf)
    thresholds = thresholds[thresholds > -np.inf]
    miss_counts, rejection_counts = (np.searchsorted(scores[trials], thresholds) for trials in (targets, nontargets))
    unique_speakers, labels = np.unique(speakers[:, np.concatenate([targets, nontargets])], return_inverse=True)
    (target_labels, _), (enrollment_labels, impostor_labels) = np.split(labels.reshape(2, -1), [len(targets)], axis=1)
    speaker_count = len(unique_speakers)

    rng = np.random.default_rng(0)
    eers = []
    for _ in range(_BOOTSTRAP_SAMPLE_COUNT):
        draw_counts = np.bincount(rng.integers(speaker_count, size=speaker_count), minlength=speaker_count)
        target_weights = np.append(0, draw_counts[target_labels].cumsum())
        nontarget_weights = np.append(0, (draw_counts[enrollment_labels] * draw_counts[impostor_labels]).cumsum())
        if target_weights[-1] and nontarget_weights[-1]:
            miss_rates = target_weights[miss_counts] / target_weights[-1]
            false_alarm_rates = 1 - nontarget_weights[rejection_counts] / nontarget_weights[-1]
            eers.append(np.maximum(miss_rates, false_alarm_rates).min())
    lower_bound, upper_bound = np.percentile(eers, [2.5, 97.5])
    return float(lower_bound), float(upper_bound)


def _subsample_trials(sorted_indices: Integers) -> Integers:
    """Select evenly spaced ranks, which preserves the score distribution."""
    count = min(len(sorted_indices), _MAX_BOOTSTRAP_TRIALS)
    return sorted_indices[np.linspace(0, len(sorted_indices) - 1, count).round().astype(int)]
