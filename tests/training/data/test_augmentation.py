import numpy as np
import pytest

from tests.support.audio import encode_with_soundfile, load_samples
from tests.training.progress import RecordingReporter
from timbre.core.spectrum import BIN_FREQUENCIES_HZ, compute_power_spectrum
from timbre.training.data.augmentation import load_augmenter, perturb_speed
from timbre.training.progress import NoticeKind, ProgressReporter
from timbre.training.recipes.schema import AugmentSection


@pytest.fixture(scope="module")
def augmenter():
    return load_augmenter(AugmentSection(), 0, ProgressReporter())


def test_add_noise_produces_requested_snr(augmenter):
    samples = load_samples("john")
    noise = augmenter.add_noise(samples, 10, np.random.default_rng(0)) - samples
    assert 20 * np.log10(samples.std() / noise.std()) == pytest.approx(10, abs=1)


def test_perturb_speed_scales_frequency_and_duration():
    samples = perturb_speed(np.sin(2 * np.pi * 1000 * np.arange(16_000) / 16_000), 1.25)
    assert len(samples) == 12_800
    assert BIN_FREQUENCIES_HZ[compute_power_spectrum(samples).sum(axis=0).argmax()] == 1250


@pytest.mark.parametrize("seed", range(8))
def test_augment_spectrum_approximates_augment_waveform(augmenter, seed):
    samples = load_samples("ljspeech", "sample-1")
    expected = compute_power_spectrum(augmenter.augment_waveform(samples, np.random.default_rng(seed)))
    actual = augmenter.augment_spectrum(samples, np.random.default_rng(seed))
    expected, actual = (power[:, 12:108].reshape(-1, 8, 12).sum(axis=(0, 2)) for power in (expected, actual))
    np.testing.assert_allclose(10 * np.log10(actual / expected), 0, atol=1.5)


def test_load_augmenter_reads_noise_files_and_skips_unreadable_files(tmp_path):
    tone = 0.1 * np.sin(np.arange(8000))
    (tmp_path / "tone.wav").write_bytes(encode_with_soundfile(tone))
    (tmp_path / "notes.txt").write_text("not audio")
    progress = RecordingReporter()

    augmenter = load_augmenter(AugmentSection(noise=str(tmp_path)), 0, progress)

    np.testing.assert_allclose(augmenter.noises[0], tone / tone.std(), atol=0.01)
    assert "notes.txt" in progress.join_messages(NoticeKind.SKIPPED_RECORDING)
