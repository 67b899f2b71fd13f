from math import inf, nan

import pytest

from timbre.engine.decision import Decision, TrialScore, make_decision


@pytest.mark.parametrize(
    ("score", "rejection_reasons", "expected"),
    [
        (2.0, [], Decision(True, "score")),
        (2.0, [None, None], Decision(True, "score")),
        (1.99, [], Decision(False, "score")),
        (9.0, [None, "replay"], Decision(False, "replay")),
        (0.0, ["replay"], Decision(False, "replay")),
        (9.0, ["paused"], Decision(False, "paused")),
        (0.0, ["paused"], Decision(False, "score")),
        (9.0, ["replay", "paused"], Decision(False, "replay")),
        (0.0, ["paused", "replay"], Decision(False, "replay")),
    ],
)
def test_make_decision_combines_score_and_rejection_reasons(score, rejection_reasons, expected):
    assert make_decision(TrialScore(score, 2.0), rejection_reasons) == expected


@pytest.mark.parametrize(("score", "threshold"), [(nan, 2.0), (inf, 2.0), (9.0, nan)])
def test_make_decision_rejects_nonfinite_trial_score(score, threshold):
    assert make_decision(TrialScore(score, threshold)).label == "reject"
