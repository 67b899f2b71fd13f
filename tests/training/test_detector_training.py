import numpy as np
import pytest
from click.testing import CliRunner

from tests.support.audio import encode_with_soundfile, load_samples
from timbre.bundles import load_detector
from timbre.cli import main
from timbre.core.spectrum import SAMPLE_RATE
from timbre.training.detector.examples import compute_energy_mask


def make_white_noise(seconds, level=0.1):
    return np.random.default_rng(0).normal(0, level, round(seconds * SAMPLE_RATE)).astype(np.float32)


@pytest.fixture
def run_train_detector(tmp_path):
    for name, audio in {
        "noise": make_white_noise(2),
        "rooms": make_white_noise(0.2) * np.exp(-np.arange(SAMPLE_RATE // 5) / 300),
    }.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "one.wav").write_bytes(encode_with_soundfile(audio))
    directory_options = [f"--{name}={tmp_path / name}" for name in ("noise", "rooms", "out")]
    return lambda corpus_path, *options: CliRunner().invoke(
        main, ["train-detector", str(corpus_path), *directory_options, *options]
    )


def test_compute_energy_mask_fills_short_gaps_and_excludes_pauses_and_clicks():
    word = make_white_noise(0.4)
    segments = [
        make_white_noise(1, 1e-5),
        word,
        make_white_noise(0.1, 1e-5),
        word,
        make_white_noise(1, 1e-5),
        make_white_noise(0.02),
        make_white_noise(1, 1e-5),
    ]
    speech_frames = np.flatnonzero(compute_energy_mask(np.concatenate(segments)))
    assert speech_frames.tolist() == list(range(49, 95))


def test_train_detector_separates_speech_from_noise(run_train_detector, corpus, tmp_path):
    result = run_train_detector(corpus, "--clips=40", "--batches=200")
    assert result.exit_code == 0, result.output
    detector = load_detector(tmp_path / "out")
    assert detector.detect_speech(load_samples("john", "sample-1")).quality.speech_seconds > 4
    assert detector.detect_speech(make_white_noise(10)).quality.speech_seconds == 0


def test_train_detector_rejects_corpus_with_low_snr(run_train_detector, tmp_path):
    result = run_train_detector(tmp_path / "noise")
    assert result.exit_code == 2
    assert "at least 25 dB" in result.output
