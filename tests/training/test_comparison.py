from pathlib import Path

import pytest

from timbre.corpus import CorpusEntry, FileSource, read_corpus
from timbre.training.comparison import CorpusSplit, compare_bundles, split_corpus
from timbre.training.progress import ProgressReporter
from timbre.training.recipes.loading import load_recipe


@pytest.mark.parametrize(("speaker_count", "has_separate_test_set"), [(30, False), (200, True)])
def test_split_corpus_holds_test_speakers_out_of_training(speaker_count, has_separate_test_set):
    entries = [CorpusEntry(FileSource(Path()), str(index), str(index // 6)) for index in range(6 * speaker_count)]
    split = split_corpus(entries, load_recipe("tiny"))
    training, calibration, test = (
        {entry.speaker_id for entry in subset} for subset in (split.training, split.calibration, split.test)
    )
    assert len(training | calibration | test) == speaker_count
    assert test and training.isdisjoint(calibration | test)
    assert calibration.isdisjoint(test) == has_separate_test_set


def test_compare_bundles_evaluates_both_on_test_set(bundle, corpus):
    entries, progress = read_corpus(corpus), ProgressReporter()
    summary = compare_bundles(bundle, bundle, CorpusSplit([], entries[18:], entries[:18]), 0.01, 1, progress)
    assert (summary["speakers"], summary["recordings"], summary["held_out_of_calibration"]) == (3, 18, True)
    assert summary["new"] == summary["active"]
    assert (summary["new"]["model"], summary["new"]["targets"]) == (bundle.id, 18)
