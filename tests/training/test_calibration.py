import numpy as np
import pytest

from timbre.engine.scoring.quality_measures import QualityMeasures
from timbre.engine.speaker_embedding import SpeakerEmbedding
from timbre.results import AudioQuality
from timbre.training.calibration.fitting import fit_calibration, fit_contrast_axis
from timbre.training.calibration.trials import ScoredTrials

SEPARATIONS = {0: 4.0, 1: 2.5}  # between the target and non-target means, by the probe's narrowband measure
SIDES = [[SpeakerEmbedding(np.zeros(1), AudioQuality(5.0, 40.0, bandwidth_hz, 0.0))] for bandwidth_hz in (8000, 4000)]
MEASURES = np.array([QualityMeasures().compute_measures(side) for side in SIDES])


def sample_trials(seed, trial_count=60_000, speaker_pair_count=10_000, domain_shift=0.0):
    """Narrowband probes raise non-target scores and lower target scores; non-target scores depend on gender.

    A quarter of the trials are in a second domain, whose non-target scores are higher by `domain_shift`.
    """
    rng = np.random.default_rng(seed)
    is_target = rng.random(trial_count) < 0.1
    is_narrowband, genders = rng.integers(2, size=trial_count), rng.choice([-1, 1], trial_count)
    scores = rng.normal(size=trial_count) + is_narrowband + is_target * np.where(is_narrowband, 2.5, 4.0)
    domain_indices = (np.arange(trial_count) % 4 == 0) * int(domain_shift > 0)
    scores += (0.15 * genders + domain_shift * domain_indices) * ~is_target
    template_indices = np.zeros(trial_count, int)
    return ScoredTrials(
        SIDES, 30 * scores - 7, is_target, template_indices, is_narrowband, genders, domain_indices, speaker_pair_count
    )


def fit_sampled_trials(**options):
    return fit_calibration(sample_trials(0, **options), QualityMeasures(), contrast_axis=np.zeros(1))


def apply_calibration(calibration, trials, false_accept_rate):
    """Return each trial's log-likelihood ratio and threshold."""
    scores, thresholds = np.empty((2, len(trials.raw_scores)))
    for is_narrowband in SEPARATIONS:
        mask = trials.probe_indices == is_narrowband
        measures = MEASURES[trials.template_indices[mask]], MEASURES[[is_narrowband], :4]
        scores[mask] = calibration.calibrate_scores(trials.raw_scores[mask, None], *measures)[:, 0]
        thresholds[mask] = calibration.compute_thresholds(*measures, false_accept_rate)[:, 0]
    return scores, thresholds


def test_thresholds_bound_false_accept_rate_in_worst_domain():
    trials = sample_trials(1, trial_count=200_000, domain_shift=1.0)
    scores, thresholds = apply_calibration(fit_sampled_trials(domain_shift=1.0), trials, 0.01)
    assert 0.003 < (scores >= thresholds)[~trials.is_target & (trials.domain_indices == 1)].mean() < 0.011


def test_fit_calibration_recovers_log_likelihood_ratio_per_condition():
    trials = sample_trials(1)
    scores, _ = apply_calibration(fit_sampled_trials(), trials, 0.01)
    for is_narrowband, separation in SEPARATIONS.items():
        mask = trials.probe_indices == is_narrowband
        expected = separation * ((trials.raw_scores[mask] + 7) / 30 - is_narrowband) - separation**2 / 2
        assert np.abs(scores[mask] - expected)[np.abs(expected) < 4].max() < 0.5


@pytest.mark.parametrize("false_accept_rate", [0.02, 0.01, 0.002])
def test_thresholds_bound_false_accept_rate_per_condition_and_gender(false_accept_rate):
    trials = sample_trials(1, trial_count=400_000)
    scores, thresholds = apply_calibration(fit_sampled_trials(), trials, false_accept_rate)
    conditions = trials.probe_indices
    actual_rates = [
        (scores >= thresholds)[~trials.is_target & (conditions == is_narrowband) & (trials.genders == gender)].mean()
        for is_narrowband in SEPARATIONS
        for gender in (-1, 1)
    ]
    assert false_accept_rate / 3 < max(actual_rates) < 1.1 * false_accept_rate


def test_thresholds_increase_to_markov_bound_with_fewer_speaker_pairs():
    trials = sample_trials(0, trial_count=20_000)
    thresholds = [
        apply_calibration(fit_sampled_trials(trial_count=20_000, speaker_pair_count=count), trials, 0.01)[1].mean()
        for count in (10_000, 100, 6)
    ]
    assert thresholds[0] < thresholds[1] < thresholds[2]
    assert thresholds[2] >= np.log(100) - 1e-6


def test_thresholds_divide_false_accept_rate_by_gallery_size():
    calibration = fit_sampled_trials(trial_count=20_000, speaker_pair_count=300)
    measures = np.array([[1, 0.5, 0, 0, 1]]), np.array([[1, 0.5, 0, 0]])
    thresholds = {size: calibration.compute_thresholds(*measures, 0.01, size).item() for size in (5, 1000, 10_000)}
    assert thresholds[5] == pytest.approx(calibration.compute_thresholds(*measures, 0.002).item())
    assert thresholds[5] < thresholds[1000] == pytest.approx(thresholds[10_000] - np.log(10))
    assert calibration.compute_thresholds(*measures, 1e-4, 10).item() >= np.log(1e5) - 1e-6


def test_fit_contrast_axis_returns_principal_axis_over_within_speaker_deviation():
    rng = np.random.default_rng(0)
    speaker_vectors = [rng.normal(rng.normal(0, [1, 9, 1]), 0.5, (200, 3)) for _ in range(40)]
    np.testing.assert_allclose(np.abs(fit_contrast_axis(speaker_vectors)), [0, 2, 0], atol=0.1)
