import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import timbre
from tests.support.audio import get_example_path
from timbre.errors import InconsistentRecordings, InvalidBundle, InvalidRequest


def decode_example(speaker, name="enroll"):
    return timbre.decode_audio(str(get_example_path(speaker, name)))


@pytest.fixture(scope="module")
def template(model):
    return model.enroll_speaker([decode_example("john")])


def test_import_does_not_load_numpy():
    script = "import sys, timbre; timbre.TimbreError, timbre.VerificationResult; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_package_exports_only_declared_names():
    assert [getattr(timbre, name).__name__ for name in timbre.__all__] == timbre.__all__
    assert not hasattr(timbre, "unpack_bundle")


def test_load_model_defaults_to_shipped_bundle(bundle, tmp_path):
    assert timbre.load_model().id == bundle.id
    with pytest.raises(InvalidBundle, match="is not a bundle"):
        timbre.load_model(str(tmp_path))


@pytest.mark.parametrize(
    ("speaker", "name", "decision", "reason"),
    [
        ("john", "sample-1", "accept", "score"),
        ("cori", "sample-1", "reject", "score"),
        ("john", "enroll", "reject", "replay"),
    ],
)
def test_verify_speaker_returns_expected_decision(model, bundle, template, speaker, name, decision, reason):
    result = model.verify_speaker(template, decode_example(speaker, name))
    assert (result.decision, result.reason, result.model) == (decision, reason, bundle.id)
    assert bool(result) is result.accepted is (decision == "accept")


def test_verify_speaker_applies_max_false_accept(model, template):
    waveform = decode_example("john", "sample-1")
    default, strict = model.verify_speaker(template, waveform), model.verify_speaker(template, waveform, 1e-5)
    assert (default.max_false_accept, strict.max_false_accept) == (0.01, 1e-5)
    assert strict.threshold > default.threshold


@pytest.mark.parametrize("max_false_accept", [0, 1, -0.1, float("nan")])
def test_verify_speaker_rejects_invalid_max_false_accept(model, template, max_false_accept):
    with pytest.raises(InvalidRequest, match="max_false_accept"):
        model.verify_speaker(template, decode_example("john", "sample-1"), max_false_accept)


def test_verify_speaker_rejects_template_of_other_model(model, template):
    with pytest.raises(InvalidRequest, match="enrolled with model"):
        replace(model, id="other").verify_speaker(template, decode_example("john", "sample-1"))


def test_enroll_speaker_rejects_empty_and_mixed_recordings(model):
    waveforms = [decode_example("john"), decode_example("cori")]
    with pytest.raises(InvalidRequest, match="at least one"):
        model.enroll_speaker([])
    with pytest.raises(InconsistentRecordings, match="different speakers"):
        model.enroll_speaker(waveforms)
    with pytest.raises(InconsistentRecordings, match="two speakers"):
        model.enroll_speaker([timbre.Waveform((np.concatenate([waveform.channels[0] for waveform in waveforms]),))])


def test_export_embedding_gives_higher_cosine_for_same_speaker(model):
    reference, target, nontarget = (
        model.export_embedding(model.extract_embedding(decode_example(*names)))
        for names in [("john",), ("john", "sample-1"), ("cori", "sample-1")]
    )
    assert np.linalg.norm(reference) == pytest.approx(1)
    assert reference @ target > reference @ nontarget + 0.2


@pytest.mark.parametrize("channels", [(), np.zeros(16_000, np.float32), (np.zeros(16_000, np.int16),), "speech.wav"])
def test_waveform_rejects_channels_that_are_not_float_vectors(channels):
    with pytest.raises(InvalidRequest, match="1-D floating-point array"):
        timbre.Waveform(channels)


def test_evaluate_model_scores_generated_trials(model):
    entries = timbre.read_corpus(get_example_path("john", "enroll").parents[1])
    evaluation = timbre.evaluate_model(model, timbre.generate_trials(entries))
    assert evaluation.metrics["eer"] == 0
