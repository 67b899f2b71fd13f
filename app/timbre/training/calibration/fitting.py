"""Estimation of the calibration parameters from scored trials."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import special

from timbre.core.arrays import Floats, Integers
from timbre.core.regression import fit_logistic_regression, fit_quantile_regression
from timbre.engine.scoring.ambiguity import AmbiguityMeasure, ChannelModel
from timbre.engine.scoring.calibration import COMMON_RATE, MIN_SPREAD, RARE_RATE, Calibration
from timbre.engine.scoring.quality_measures import QualityMeasures
from timbre.training.calibration.trials import SHARED_CHANNEL_DOMAIN, ScoredTrials

_MAX_FALSE_ACCEPT_RATE = 0.5
_RATE_COUNT = 24
_MIN_EXPECTED_PAIR_COUNT = 0.25  # the lowest resolvable rate is this value divided by the speaker pair count
_MEASURE_RIDGE = 0.3  # for the weights of the quality measures; divided by the speaker pair count
_MIN_FEATURE_DEVIATION = 1e-3
_MIN_STRATUM_FRACTION = 0.2  # of the mean stratum size
_SLOPE_RIDGE = 1e-4  # bounds the constant slope term, which diverges on separable trials


def fit_calibration(trials: ScoredTrials, quality_measures: QualityMeasures, contrast_axis: Floats) -> Calibration:
    template_count, probe_count = quality_measures.template_measure_count, quality_measures.probe_measure_count
    template_measures, probe_measures = trials.gather_sides(quality_measures.compute_measures)
    measures = np.concatenate([template_measures, probe_measures])
    # With centered measures, the ridge penalty shrinks toward a calibration that is independent of quality.
    centering = np.eye(template_count)
    centering[0, 1:] = -measures.mean(axis=0)[1:]
    probe_centering = centering[:probe_count, :probe_count]
    centered_templates = template_measures @ centering
    centered_probes = probe_measures[:, :probe_count] @ probe_centering
    inputs = (centered_templates[:, :, None] * centered_probes[:, None]).reshape(len(centered_probes), -1)
    ridge = np.append(0, np.full(inputs.shape[1] - 1, _MEASURE_RIDGE / trials.speaker_pair_count))

    def undo_centering(weights: Floats) -> Floats:
        return centering @ weights.reshape(template_count, probe_count) @ probe_centering.T

    slope, offset, min_slope = _fit_affine_transform(trials, inputs, ridge)
    is_nontarget = ~trials.is_target
    inputs = inputs[is_nontarget]
    scores = np.maximum(inputs @ slope, min_slope) * trials.raw_scores[is_nontarget] + inputs @ offset
    common_quantile = fit_quantile_regression(inputs, scores, COMMON_RATE, ridge)
    rare_quantile = fit_quantile_regression(inputs, scores, RARE_RATE, ridge)
    spreads = np.maximum(inputs @ (rare_quantile - common_quantile), MIN_SPREAD)
    normalized_scores = (scores - inputs @ common_quantile) / spreads

    min_rate = min(_MIN_EXPECTED_PAIR_COUNT / trials.speaker_pair_count, _MAX_FALSE_ACCEPT_RATE / 2)
    false_accept_rates = np.geomspace(min_rate, _MAX_FALSE_ACCEPT_RATE, _RATE_COUNT)
    target_rates = _apply_safety_margin(false_accept_rates, trials.speaker_pair_count)
    strata = np.column_stack([trials.domain_indices, trials.genders])[is_nontarget]
    return Calibration(
        min_measures=measures.min(axis=0),
        max_measures=measures.max(axis=0),
        slope=undo_centering(slope),
        offset=undo_centering(offset),
        common_quantile=undo_centering(common_quantile),
        rare_quantile=undo_centering(rare_quantile),
        min_slope=min_slope,
        false_accept_rates=false_accept_rates,
        threshold_levels=np.stack([*_compute_stratum_levels(normalized_scores, strata, target_rates)]).max(axis=0),
        contrast_axis=contrast_axis,
        quality_measures=quality_measures,
    )


def fit_ambiguity_measure(
    trials: ScoredTrials, quality_measures: QualityMeasures, channel_model: ChannelModel
) -> AmbiguityMeasure:
    """Weight the features by how they raise the tail of shared-channel impostor scores, beyond `quality_measures`."""
    mask = ~trials.is_target & (trials.domain_indices == SHARED_CHANNEL_DOMAIN)
    side_features = trials.gather_sides(lambda embeddings: channel_model.compute_features(embeddings).mean(axis=0))
    features = (side_features[0] + side_features[1])[mask] / 2
    mean, deviations = features.mean(axis=0), features.std(axis=0) + _MIN_FEATURE_DEVIATION
    template_measures, probe_measures = trials.gather_sides(quality_measures.compute_measures)
    measures = np.hstack([template_measures, probe_measures[:, 1 : quality_measures.probe_measure_count]])[mask]
    inputs = np.hstack([measures, (features - mean) / deviations])
    ridge = np.append(0, np.full(inputs.shape[1] - 1, _MEASURE_RIDGE / trials.speaker_pair_count))
    weights = fit_quantile_regression(inputs, trials.raw_scores[mask], RARE_RATE, ridge)[-len(mean) :] / deviations
    lowest, highest = np.quantile(features @ weights, (0.05, 0.95))
    scale = max(highest - lowest, _MIN_FEATURE_DEVIATION)
    return AmbiguityMeasure(channel_model, (weights / scale).astype(np.float32), float(-lowest / scale))


def fit_contrast_axis(speaker_vectors: Sequence[Floats]) -> Floats:
    """Return the first principal axis of the speaker means, divided by the within-speaker deviation along it.

    `speaker_vectors` holds a (recordings, dimension) array per speaker. In practice the axis correlates with pitch.
    """
    means = np.array([vectors.mean(axis=0) for vectors in speaker_vectors])
    axis = np.linalg.svd(means - means.mean(axis=0), full_matrices=False).Vh[0]
    residuals = np.concatenate([(vectors - mean) @ axis for vectors, mean in zip(speaker_vectors, means, strict=True)])
    return axis / max(float(residuals.std()), 1e-6)


def _fit_affine_transform(trials: ScoredTrials, inputs: Floats, ridge: Floats) -> tuple[Floats, Floats, float]:
    """Return the slope weights, offset weights and minimum slope that map raw scores to log-likelihood ratios."""
    mean, deviation = trials.raw_scores.mean(), trials.raw_scores.std() + 1e-12
    design_matrix = np.hstack([inputs * ((trials.raw_scores - mean) / deviation)[:, None], inputs])
    penalties = np.concatenate([np.maximum(ridge, _SLOPE_RIDGE), ridge])
    slope, offset = np.split(fit_logistic_regression(design_matrix, trials.is_target, penalties), 2)
    return slope / deviation, offset - slope * mean / deviation, float(max(0.1 * slope[0], 1e-6) / deviation)


def _apply_safety_margin(rates: Floats, speaker_pair_count: int) -> Floats:
    """Lower `rates` to cover the sampling error of a small calibration population.

    A tail quantile is uncertain by about 1 / √speakers standard deviations. With 36 speakers, 1% becomes 0.5%.
    """
    return special.ndtr(special.ndtri(rates) - speaker_pair_count**-0.25)


def _compute_stratum_levels(normalized_scores: Floats, strata: Integers, rates: Floats) -> Iterator[Floats]:
    """Yield the levels at which each (domain index, gender) in `strata` reaches `rates`, unless it has few trials."""
    distinct_strata, stratum_indices = np.unique(strata, axis=0, return_inverse=True)
    for index, (_, gender) in enumerate(distinct_strata):
        scores = normalized_scores[stratum_indices == index]
        if len(scores) >= _MIN_STRATUM_FRACTION * len(normalized_scores) / len(distinct_strata):
            # Up to half of the unlabeled pairs differ in gender, and those never reach a threshold.
            yield np.quantile(scores, 1 - (rates if gender else rates / 2))
