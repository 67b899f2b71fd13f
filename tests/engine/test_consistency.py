import numpy as np
import pytest

from timbre.engine.consistency import ConsistencyCheck
from timbre.errors import InconsistentRecordings


def validate_similarities(similarities):
    ConsistencyCheck().validate_same_speaker(lambda first, second: similarities, range(len(similarities)))


def test_validate_same_speaker_detects_two_groups_without_single_outlier():
    similarities = np.kron([[8.0, -4], [-4, 8]], np.ones((2, 2)))
    with pytest.raises(InconsistentRecordings, match=r"number (1, 2|3, 4) against"):
        validate_similarities(similarities)


def test_validate_same_speaker_detects_outlier_off_principal_axis():
    similarities = np.pad(np.kron([[20.0, -2], [-2, 20]], np.ones((4, 4))), (0, 1), constant_values=-3.0)
    with pytest.raises(InconsistentRecordings, match="number 9 against"):
        validate_similarities(similarities)


def test_compute_similarities_applies_contrast_penalty_only_to_negative_scores():
    scores, distances = np.array([2.0, -0.1, -2.0]), np.full(3, 4.0)
    similarities = ConsistencyCheck().compute_similarities(scores, distances, np.zeros(3), np.ones(3))
    assert similarities == pytest.approx([2, -0.4, -4])
