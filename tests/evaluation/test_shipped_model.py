import numpy as np
import pytest

import timbre
from timbre.corpus import CorpusEntry, FileSource, read_corpus
from timbre.errors import InvalidRequest
from timbre.evaluation import embed_corpus, generate_trials


def test_embed_corpus_preserves_order_across_batches(model, corpus, monkeypatch):
    monkeypatch.setattr("timbre.evaluation.batch_extraction.BATCH_SIZE", 4)
    entries = read_corpus(corpus)[:14]
    entries[2] = CorpusEntry(FileSource(corpus / "missing.wav"), "missing.wav")

    results = list(embed_corpus(model, entries, jobs=2))

    assert results.pop(2).message.startswith("Skipped missing.wav: The file cannot be read")
    for entry, embedding in zip(entries[:2] + entries[3:], results, strict=True):
        expected = model.extract_embedding(entry.load_waveform()).vector
        np.testing.assert_allclose(embedding.vector, expected, atol=1e-2 * np.abs(expected).max())


def test_evaluate_model_separates_synthetic_speakers(model, corpus):
    progress_calls = []
    trial_list = generate_trials(read_corpus(corpus)[:72])
    evaluation = timbre.evaluate_model(model, trial_list, on_progress=lambda: progress_calls.append(None))
    assert evaluation.metrics["eer"] < 20
    assert len(progress_calls) == 72


@pytest.mark.parametrize("max_false_accept", [0, 1, float("nan")])
def test_evaluate_model_rejects_invalid_false_accept_rate(model, corpus, max_false_accept):
    with pytest.raises(InvalidRequest, match="max_false_accept"):
        timbre.evaluate_model(model, generate_trials(read_corpus(corpus)), max_false_accept=max_false_accept)
