import numpy as np
import pytest
from scipy.special import ndtr

from timbre.evaluation.metrics import (
    SRE08_COST,
    DetectionCost,
    ErrorCurve,
    compute_cllr,
    compute_eer_interval,
    compute_min_cllr,
)


def sample_calibrated_scores(count, mean=2.0, seed=0):
    """Sample log-likelihood ratios from N(±mean, 2 × mean), which is calibrated by construction."""
    rng = np.random.default_rng(seed)
    is_target = np.arange(count) % 4 == 0
    return rng.normal(np.where(is_target, mean, -mean), np.sqrt(2 * mean)), is_target


def test_error_curve_matches_loop_over_thresholds():
    scores, is_target = sample_calibrated_scores(600)
    scores = scores.round(1)  # ties
    scores[:9] = -np.inf

    def compute_rates(threshold):
        return np.mean(scores[is_target] < threshold), np.mean(scores[~is_target] >= threshold)

    points = [compute_rates(threshold) for threshold in [*scores[9:], np.inf]]
    curve = ErrorCurve.from_scores(scores, is_target)

    assert curve.compute_eer() == pytest.approx(min(max(point) for point in points))
    assert curve.compute_min_dcf(SRE08_COST) == pytest.approx(
        min(10 * 0.01 * miss + 0.99 * false_alarm for miss, false_alarm in points) / 0.1
    )
    assert curve.compute_min_dcf(DetectionCost(0.8)) == pytest.approx(
        min(0.8 * miss + 0.2 * false_alarm for miss, false_alarm in points) / 0.2
    )
    assert curve.compute_actual_dcf(SRE08_COST) == pytest.approx(np.dot(compute_rates(np.log(9.9)), [1, 9.9]))
    assert curve.compute_miss_rate(0.02) == pytest.approx(
        min(miss for miss, false_alarm in points if false_alarm <= 0.02)
    )
    assert {(miss, false_alarm) for false_alarm, miss in zip(*curve.sample_det_points(20), strict=True)} <= set(points)


def test_metrics_of_calibrated_scores_match_theory():
    scores, is_target = sample_calibrated_scores(100_000)
    curve = ErrorCurve.from_scores(scores, is_target)
    assert curve.compute_eer() == pytest.approx(ndtr(-1), abs=0.004)
    assert curve.compute_actual_dcf(SRE08_COST) == pytest.approx(curve.compute_min_dcf(SRE08_COST), abs=0.01)
    assert compute_min_cllr(scores, is_target) == pytest.approx(compute_cllr(scores, is_target), abs=0.004)
    assert compute_min_cllr(3 * scores + 5, is_target) == pytest.approx(compute_min_cllr(scores, is_target))
    assert compute_cllr(3 * scores + 5, is_target) > 1.5 * compute_cllr(scores, is_target)


def test_compute_cllr_matches_formula():
    expected = (np.log2(1 + np.exp(-2)) + (np.log2(1 + np.exp(-1)) + np.log2(1 + np.exp(3))) / 2) / 2
    assert compute_cllr(np.array([2.0, -1, 3]), np.array([True, False, False])) == pytest.approx(expected)


def test_compute_min_cllr_pools_adjacent_violators():
    assert compute_min_cllr(np.arange(4.0), np.array([False, True, False, True])) == pytest.approx(0.5)


def test_metrics_reach_bounds_for_separable_and_constant_scores():
    is_target = np.arange(10) < 3
    separable_scores, constant_scores = np.where(is_target, 1e4, -1e4), np.zeros(10)
    assert ErrorCurve.from_scores(separable_scores, is_target).compute_eer() == 0
    assert compute_cllr(separable_scores, is_target) == compute_min_cllr(separable_scores, is_target) == 0
    assert ErrorCurve.from_scores(constant_scores, is_target).compute_min_dcf(SRE08_COST) == 1
    assert [compute_cllr(constant_scores, is_target), compute_min_cllr(constant_scores, is_target)] == pytest.approx(
        [1, 1]
    )


def sample_correlated_trials(seed, speaker_count=40):
    """All target trials of a speaker have the same score. The population EER is Φ(-1)."""
    rng = np.random.default_rng(seed)
    speakers = np.concatenate(
        [np.tile(np.arange(speaker_count).repeat(20), (2, 1)), rng.integers(speaker_count, size=(2, 1500))], 1
    )
    is_target = speakers[0] == speakers[1]
    scores = np.where(is_target, 2 + rng.normal(size=speaker_count)[speakers[0]], rng.normal(size=len(is_target)))
    return scores, is_target, speakers


def test_eer_interval_covers_population_eer_with_correlated_trials():
    intervals = np.array([compute_eer_interval(*sample_correlated_trials(seed)) for seed in range(30)])
    assert np.mean((intervals[:, 0] <= ndtr(-1)) & (ndtr(-1) <= intervals[:, 1])) >= 0.85
    assert np.diff(intervals).mean() < 0.2


def test_eer_interval_is_invariant_to_duplicated_trials():
    scores, is_target, speakers = sample_correlated_trials(0)
    repeated_interval = compute_eer_interval(np.tile(scores, 40), np.tile(is_target, 40), np.tile(speakers, 40))
    assert repeated_interval == pytest.approx(compute_eer_interval(scores, is_target, speakers), abs=0.002)
