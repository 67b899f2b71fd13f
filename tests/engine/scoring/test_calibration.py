import math

import numpy as np
import pytest

from timbre.engine.scoring.calibration import Calibration
from timbre.engine.scoring.quality_measures import QualityMeasures
from timbre.engine.speaker_embedding import SpeakerEmbedding
from timbre.results import AudioQuality

TEMPLATE_MEASURES, PROBE_MEASURES = np.array([[1, 0.5, 0, 0, 1]]), np.array([[1, 0, 0.25, 0]])


def make_embedding(speech_seconds, snr_db, bandwidth_hz):
    return SpeakerEmbedding(np.zeros(1), AudioQuality(speech_seconds, snr_db, bandwidth_hz, 0))


def make_matrix(constant, interaction=0.0):
    """Return a matrix whose bilinear form is `constant + interaction / 8` for the measures above."""
    matrix = np.zeros((5, 4))
    matrix[0, 0], matrix[1, 2] = constant, interaction
    return matrix


def make_calibration(**overrides):
    fields = {
        "min_measures": np.array([1, 0.2, 0, 0, 0.5]),
        "max_measures": np.array([1, 1, 1, 0.5, 1]),
        "slope": make_matrix(1, 8),
        "offset": make_matrix(-1, -16),
        "common_quantile": make_matrix(1),
        "rare_quantile": make_matrix(2, 8),
        "min_slope": 0.5,
        "false_accept_rates": np.array([0.001, 0.1]),
        "threshold_levels": np.array([2.0, 0]),
        "contrast_axis": np.zeros(1),
    }
    return Calibration(**fields | overrides)


def test_compute_measures_sums_duration_and_averages_other_measures():
    embeddings = [make_embedding(6, 17.5, 3400), make_embedding(10, 50, 6250)]
    assert QualityMeasures().compute_measures(embeddings) == pytest.approx([1, 0.6, 0.625, 0.25, 0.5**0.5])


def test_measures_are_clipped_to_calibrated_range():
    embedding, calibration = make_embedding(600, 0, 8000), make_calibration()
    assert calibration.compute_template_measures([embedding] * 9) == pytest.approx([1, 0.2, 0, 0.5, 0.5])
    assert calibration.compute_probe_measures([embedding])[0] == pytest.approx([1, 0.2, 0, 0.5])


@pytest.mark.parametrize(("slope", "expected"), [(make_matrix(1, 8), 2 * 4 - 3), (make_matrix(-1), 0.5 * 4 - 3)])
def test_calibrate_scores_applies_bilinear_map_with_minimum_slope(slope, expected):
    scores = make_calibration(slope=slope).calibrate_scores(np.array([[4.0]]), TEMPLATE_MEASURES, PROBE_MEASURES)
    assert scores.item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("overrides", "arguments", "expected"),
    [
        ({}, (0.01,), 3),
        ({}, (0.1, 10), 3),
        ({}, (0.01, 1, 0.5), 4),
        ({}, (0.01, 100), 5 + math.log(10)),
        ({}, (1e-6,), math.log(1e6)),
        ({"rare_quantile": make_matrix(0)}, (0.01,), 1.1),
        ({"common_quantile": make_matrix(-9)}, (0.1,), 0),
    ],
    ids=["interpolated", "gallery", "offset", "extrapolated", "markov bound", "minimum spread", "nonnegative"],
)
def test_compute_thresholds_matches_expected_value(overrides, arguments, expected):
    thresholds = make_calibration(**overrides).compute_thresholds(TEMPLATE_MEASURES, PROBE_MEASURES, *arguments)
    assert thresholds.item() == pytest.approx(expected)
