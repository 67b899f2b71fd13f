"""Compares a newly trained bundle with the active one, on the same trials of speakers held out of training."""

from collections.abc import Sequence
from dataclasses import dataclass

from timbre.bundles import Bundle
from timbre.corpus import CorpusEntry
from timbre.evaluation import evaluate_model, generate_trials
from timbre.training.data.splits import count_speakers, group_by_speaker, hold_out_speakers, interleave_sessions
from timbre.training.progress import ProgressReporter
from timbre.training.recipes.schema import Recipe

_TEST_FRACTION = 0.15
_MAX_TEST_SPEAKERS = 100
_MIN_SPEAKERS_FOR_TEST_SET = 60
_MAX_TEST_RECORDINGS = 2000
_MAX_NONTARGETS = 50_000
_MAX_USABLE_FALSE_REJECT_PERCENT = 50


@dataclass(frozen=True)
class CorpusSplit:
    training: Sequence[CorpusEntry]
    calibration: Sequence[CorpusEntry]
    test: Sequence[CorpusEntry]


def split_corpus(entries: Sequence[CorpusEntry], recipe: Recipe) -> CorpusSplit:
    """Hold out the same calibration speakers as `train_model`. In a small corpus they are also the test set."""
    remaining_entries, calibration_entries = hold_out_speakers(
        entries, recipe.calibration.speakers, recipe.calibration.share, recipe.seed
    )
    if count_speakers(remaining_entries) < _MIN_SPEAKERS_FOR_TEST_SET:
        return CorpusSplit(remaining_entries, calibration_entries, calibration_entries)
    training_entries, test_entries = hold_out_speakers(
        remaining_entries, _MAX_TEST_SPEAKERS, _TEST_FRACTION, recipe.seed
    )
    return CorpusSplit(training_entries, calibration_entries, test_entries)


def compare_bundles(
    new_bundle: Bundle,
    active_bundle: Bundle,
    split: CorpusSplit,
    max_false_accept: float,
    thread_count: int,
    progress: ProgressReporter,
) -> dict[str, object]:
    """Evaluate both bundles on `split.test`, and return a JSON-serializable summary."""
    speaker_groups = group_by_speaker(split.test)
    max_entries_per_speaker = _MAX_TEST_RECORDINGS // len(speaker_groups)
    entries = [entry for group in speaker_groups for entry in interleave_sessions(group)[:max_entries_per_speaker]]
    trial_list = generate_trials(entries, _MAX_NONTARGETS)
    summary: dict[str, object] = {
        "speakers": len(speaker_groups),
        "recordings": len(entries),
        "held_out_of_calibration": split.test is not split.calibration,
    }
    for label, bundle in (("new", new_bundle), ("active", active_bundle)):
        progress.start_stage(f"testing the {label} model", len(trial_list.list_used_entry_indices()))
        evaluation = evaluate_model(
            bundle.model,
            trial_list,
            max_false_accept=max_false_accept,
            jobs=thread_count,
            on_progress=progress.advance_stage,
        )
        false_reject_percent = evaluation.metrics["false_reject"]
        if label == "new" and false_reject_percent > _MAX_USABLE_FALSE_REJECT_PERCENT:
            progress.report_warning(
                f"The new model rejects {false_reject_percent:.0f}% of target trials. It needs a larger corpus."
            )
        summary[label] = {"model": bundle.id, **evaluation.build_summary()}
    return summary
