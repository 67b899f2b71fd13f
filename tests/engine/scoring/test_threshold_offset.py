import numpy as np
import pytest
from scipy import special

from timbre.engine.scoring.calibration import COMMON_RATE, RARE_RATE
from timbre.engine.scoring.threshold_offset import ThresholdOffset

THRESHOLD_OFFSET = ThresholdOffset()
MIN_COUNT, MAX_COUNT = THRESHOLD_OFFSET.min_impostor_count, THRESHOLD_OFFSET.max_impostor_count


def sample_nontarget_scores(impostor_count, shift=0.0):
    """Return normal scores on the normalized scale: without `shift`, 10% exceed 0 and 1% exceed 1."""
    common_deviate, rare_deviate = -special.ndtri([COMMON_RATE, RARE_RATE])
    deviates = np.random.default_rng(impostor_count).normal(size=(impostor_count, 20_000))
    return (deviates - common_deviate) / (rare_deviate - common_deviate) + shift


def compute_offsets(normalized_scores):
    return THRESHOLD_OFFSET.compute_offsets(normalized_scores, COMMON_RATE, RARE_RATE)


@pytest.mark.parametrize("impostor_count", [MIN_COUNT, 20, MAX_COUNT])
@pytest.mark.parametrize("shift", [0.7, 1.4])
def test_offset_restores_false_accept_rate_of_shifted_scores(impostor_count, shift):
    scores = sample_nontarget_scores(impostor_count, shift)
    assert (scores > 1).mean() > 5 * RARE_RATE
    assert (scores > 1 + compute_offsets(scores)).mean() < 1.5 * RARE_RATE


def test_offset_is_small_for_calibrated_scores_and_never_negative():
    assert 0 < compute_offsets(sample_nontarget_scores(MAX_COUNT)).mean() < 0.1
    assert (compute_offsets(sample_nontarget_scores(MAX_COUNT, -2)) == 0).all()


@pytest.mark.parametrize("impostor_count", [MIN_COUNT, MAX_COUNT])
def test_offset_ignores_three_duplicate_ids_of_target_speaker(impostor_count):
    scores = sample_nontarget_scores(impostor_count, -1)
    scores[:3] = 2
    assert (1 + compute_offsets(scores) < 2).mean() > 0.9


def test_offset_is_capped_when_all_ids_belong_to_target_speaker():
    assert 1 + compute_offsets(np.full((MAX_COUNT, 1), 3.5)) < 3.5
