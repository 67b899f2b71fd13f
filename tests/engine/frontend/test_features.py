import numpy as np
import pytest
from scipy import signal, stats

from timbre.core.spectrum import compute_power_spectrum
from timbre.core.tdnn import Tdnn, TdnnLayer
from timbre.engine.frontend.features import (
    FilterBank,
    LearnedFeatureExtractor,
    MfccExtractor,
    compute_deltas,
    warp_features,
)
from timbre.engine.frontend.utterance import Utterance
from timbre.results import AudioQuality

FILTER_BANK = FilterBank(band_count=24, low_hz=40, high_hz=7000, energy_floor=1e-3)


def make_utterance(samples):
    power_spectrum = compute_power_spectrum(samples)
    return Utterance(samples, power_spectrum, np.arange(len(power_spectrum)) % 50 > 5, AudioQuality(1, 30, 8000, 0))


def make_noise(seconds):
    return np.random.default_rng(0).normal(0, 0.1, int(seconds * 16_000)).astype(np.float32)


def make_learned_extractor():
    rng = np.random.default_rng(0)

    def sample_weights(*shape):
        return rng.normal(0, shape[0] ** -0.5, shape).astype(np.float32)

    layers = (
        TdnnLayer(sample_weights(144, 8), sample_weights(8), 1),
        TdnnLayer(sample_weights(24, 8), sample_weights(8), 2),
    )
    network = Tdnn(layers, sample_weights(8, 12), sample_weights(12))
    return LearnedFeatureExtractor(FILTER_BANK, 0.7, 2, network, rng.normal(size=(12, 5)).astype(np.float32))


def convert_to_mel(frequency_hz):
    return 1127 * np.log(1 + frequency_hz / 700)


def test_mfcc_extractor_matches_reference_formula():
    samples = make_noise(0.5)
    frequencies_hz = np.arange(257) * 16_000 / 512
    edges = np.linspace(convert_to_mel(40), convert_to_mel(7000), 26)
    triangles = [np.interp(convert_to_mel(frequencies_hz), edges[band : band + 3], [0, 1, 0]) for band in range(24)]
    energies = []
    for start in range(0, len(samples) - 399, 160):
        frame = samples[start : start + 400].astype(float)
        power = np.abs(np.fft.rfft((frame - frame.mean()) * signal.windows.hann(402)[1:-1], 512)) ** 2
        energies.append(
            [np.average(power * (1 + (frequencies_hz / 500) ** 2), weights=triangle) for triangle in triangles]
        )
    utterance = make_utterance(samples)
    energies = np.array(energies)[utterance.speech_mask]
    cosines = np.array([np.cos(np.pi * k * (np.arange(24) + 0.5) / 24) * (2 if k else 1) ** 0.5 for k in range(13)])
    expected = np.log(energies / energies.mean() + 1e-3) @ cosines.T / 24**0.5
    expected[:, :4] -= expected[:, :4].mean(axis=0)
    deltas = compute_deltas(expected)

    extractor = MfccExtractor(FILTER_BANK, cepstrum_count=13, delta_order=2, centered_count=4, use_warping=False)
    actual = extractor.extract_features(utterance)

    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, np.hstack([expected, deltas, compute_deltas(deltas)]), atol=1e-4)


def test_mfcc_extractor_applies_warping_when_enabled():
    utterance = make_utterance(make_noise(4))
    unwarped, warped = (
        MfccExtractor(FILTER_BANK, 13, 1, 4, use_warping).extract_features(utterance) for use_warping in (False, True)
    )
    np.testing.assert_array_equal(warped, warp_features(unwarped, 301))


def test_compute_deltas_matches_least_squares_slope():
    frames = np.random.default_rng(1).normal(size=(12, 3))
    padded = np.pad(frames, ((2, 2), (0, 0)), "edge")
    expected = [np.polyfit(np.arange(5), padded[index : index + 5], 1)[0] for index in range(12)]
    np.testing.assert_allclose(compute_deltas(frames), expected, atol=1e-12)


@pytest.mark.parametrize("frame_count", [1, 40, 301, 700])
def test_warp_features_maps_window_ranks_to_normal_quantiles(frame_count):
    frames = np.random.default_rng(2).exponential(size=(frame_count, 2))
    actual = warp_features(frames, 301)
    for index in range(0, frame_count, 7):
        start = max(0, min(index - 150, frame_count - 301))
        window = frames[start : start + 301]
        ranks = stats.rankdata(window, axis=0)[index - start]
        np.testing.assert_allclose(actual[index], stats.norm.ppf((ranks - 0.5) / len(window)))


@pytest.mark.parametrize(
    "extractor", [MfccExtractor(FILTER_BANK, 20, 1, 1, False), make_learned_extractor()], ids=["mfcc", "learned"]
)
@pytest.mark.parametrize("gain", [1e-3, 8])
def test_extract_features_is_invariant_to_gain_and_dc_offset(extractor, gain):
    actual = extractor.extract_features(make_utterance(gain * (make_noise(2) + 0.2)))
    np.testing.assert_allclose(actual, extractor.extract_features(make_utterance(make_noise(2))), atol=2e-3)


def test_blockwise_learned_features_match_single_forward_pass():
    extractor, utterance = make_learned_extractor(), make_utterance(make_noise(50))
    logits = extractor.network.compute_logits(
        extractor.compute_network_inputs(FILTER_BANK.compute_log_energies(utterance))
    )
    np.testing.assert_allclose(
        extractor.extract_features(utterance), np.maximum(logits, 0) @ extractor.projection, atol=1e-4
    )


def test_select_frames_keeps_samples_and_spectrum_aligned():
    selection = make_utterance(make_noise(2)).select_frames(np.array([30, 31, 80]))
    np.testing.assert_allclose(
        compute_power_spectrum(selection.samples), selection.power_spectrum, rtol=1e-3, atol=1e-6
    )
    assert selection.get_segments() == [(0, 0.02), (0.5, 0.51)]
    assert selection.quality.speech_seconds == 0.03
