"""The parts of Kaldi's pipeline that the Kaldi-trained test models do not cover."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import fft, special, stats

from tests.support.audio import load_samples
from timbre.core.gmm import FullGmm
from timbre.core.spectrum import FRAME_SHIFT
from timbre.engine.frontend.kaldi import KaldiDeltas, KaldiFeatureExtractor, KaldiMfcc, KaldiVad
from timbre.engine.methods.kaldi import KaldiAligner

FEATURE_EXTRACTOR = KaldiFeatureExtractor(KaldiMfcc(), KaldiVad(5.5), KaldiDeltas())


@pytest.fixture(scope="module")
def utterance(model):
    return model.detector.detect_speech(load_samples("john", "sample-1"))


@pytest.mark.parametrize(("candidate_count", "min_posterior"), [(5, 0.025), (20, 0.025), (40, 0.9)])
def test_full_covariance_alignment_matches_reference_formula(candidate_count, min_posterior):
    rng = np.random.default_rng(0)
    weights, means, roots = rng.dirichlet(np.ones(30)), rng.normal(size=(30, 4)), rng.normal(size=(30, 4, 6))
    covariances, frames = roots @ roots.mT, rng.normal(0, 2, (60, 4)).astype(np.float32)
    ubm = FullGmm(*(array.astype(np.float32) for array in (weights, means, np.linalg.cholesky(covariances))))

    statistics = KaldiAligner(ubm, candidate_count, min_posterior).accumulate_statistics(frames)

    diagonal_scores, full_scores = (
        np.log(weights)
        + np.array([stats.multivariate_normal(m, c).logpdf(frames) for m, c in zip(means, matrices, strict=True)]).T
        for matrices in (covariances * np.eye(4), covariances)
    )
    expected_posteriors = np.zeros((60, 30))
    for index in range(60):
        selected = np.argsort(-diagonal_scores[index])[:candidate_count]
        posteriors = special.softmax(full_scores[index, selected])
        pruned = np.where(posteriors < min_posterior, 0, posteriors)
        expected_posteriors[index, selected] = pruned / pruned.sum() if pruned.any() else posteriors == posteriors.max()
    np.testing.assert_allclose(statistics.counts, expected_posteriors.sum(axis=0), atol=1e-4)
    np.testing.assert_allclose(statistics.sums, expected_posteriors.T @ frames, atol=1e-3)


def test_dither_equals_expected_power_of_white_noise():
    """Without a lifter or energy, and with every cepstrum, the DCT is invertible."""
    mfcc = KaldiMfcc(num_ceps=23, cepstral_lifter=0, use_energy=False, dither=2.0)
    noise = np.random.default_rng(0).normal(0, 2, 800_000).astype(np.float32)
    noise_energies, dither_energies = (
        np.exp(fft.idct(cepstra, norm="ortho")).mean(axis=0)
        for cepstra in (replace(mfcc, dither=0).compute_cepstra(noise), mfcc.compute_cepstra(0 * noise[:800]))
    )
    np.testing.assert_allclose(dither_energies, noise_energies, rtol=0.05)


def test_features_of_very_quiet_speech_do_not_depend_on_gain(utterance):
    first, second = (
        FEATURE_EXTRACTOR.extract_features(replace(utterance, samples=gain * utterance.samples))
        for gain in (1e-3, 1e-5)
    )
    assert len(first) > utterance.speech_mask.sum() / 2
    np.testing.assert_allclose(first, second, atol=0.01)


def test_speech_mask_replaces_vad_that_keeps_no_frame(utterance):
    features = replace(FEATURE_EXTRACTOR, vad=KaldiVad(100.0)).extract_features(utterance)
    assert len(features) == utterance.speech_mask.sum()


def test_frames_outside_selection_do_not_affect_features(utterance):
    selection = utterance.select_frames(np.r_[20:120, 260:360])
    samples = selection.samples.copy()
    samples[110 * FRAME_SHIFT : 230 * FRAME_SHIFT] = load_samples("cori")[16_000:][: 120 * FRAME_SHIFT]
    extractor = replace(FEATURE_EXTRACTOR, vad=KaldiVad(5.5, 0.0))
    np.testing.assert_array_equal(
        extractor.extract_features(replace(selection, samples=samples)), extractor.extract_features(selection)
    )
