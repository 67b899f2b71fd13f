"""Measures a model on a trial list: batch extraction, scoring, metrics and reports."""

from timbre.evaluation.batch_extraction import embed_corpus
from timbre.evaluation.results import Evaluation
from timbre.evaluation.scoring import evaluate_model, score_trials
from timbre.evaluation.trial_files import read_trial_list
from timbre.evaluation.trial_generation import generate_trials
from timbre.evaluation.trials import Enrollment, TrialList

__all__ = [
    "Enrollment",
    "Evaluation",
    "TrialList",
    "embed_corpus",
    "evaluate_model",
    "generate_trials",
    "read_trial_list",
    "score_trials",
]
