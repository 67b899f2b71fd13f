import numpy as np
import pytest

from timbre.core.filterbank import compute_log_filterbank, extract_centered_frames


def compute_kaldi_filterbank(frame, band_count, window_function):
    """Follow the steps of Kaldi's feature-window.cc and mel-computations.cc."""
    frame = frame - frame.mean()
    for index in range(399, -1, -1):
        frame[index] -= 0.97 * frame[max(0, index - 1)]
    cosine = np.cos(2 * np.pi * np.arange(400) / 399)
    frame *= 0.54 - 0.46 * cosine if window_function == "hamming" else (0.5 - 0.5 * cosine) ** 0.85
    power = np.abs(np.fft.fft(frame, 512)[:256]) ** 2
    mels = 1127 * np.log(1 + np.arange(256) * 31.25 / 700)
    edges = np.linspace(1127 * np.log(1 + 20 / 700), 1127 * np.log(1 + 8000 / 700), band_count + 2)
    return [np.log(power @ np.interp(mels, edges[band : band + 3], [0, 1, 0])) for band in range(band_count)]


@pytest.mark.parametrize(("band_count", "window_function"), [(80, "povey"), (80, "hamming"), (40, "povey")])
def test_log_filterbank_matches_kaldi_reference(band_count, window_function):
    samples = np.random.default_rng(0).normal(0.2, 0.1, 2000)
    indices = np.array([0, 3, 10])
    expected = [
        compute_kaldi_filterbank(samples[160 * index :][:400], band_count, window_function) for index in indices
    ]
    actual = compute_log_filterbank(
        extract_centered_frames(samples.astype(np.float32), indices), band_count, window_function
    )
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_log_filterbank_of_silence_equals_kaldi_energy_floor():
    np.testing.assert_allclose(compute_log_filterbank(np.zeros((1, 400), np.float32), 80, "povey"), -15.9424, atol=1e-4)
