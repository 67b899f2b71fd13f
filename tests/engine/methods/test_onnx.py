import copy
from dataclasses import replace

import numpy as np
import pytest

from tests.support.audio import encode_with_soundfile, load_samples
from tests.support.onnx_networks import WEIGHTS, build_onnx_model, load_network
from timbre.audio import decode_audio
from timbre.bundles import load_detector
from timbre.core.filterbank import compute_log_filterbank, extract_centered_frames
from timbre.core.filters import apply_filter
from timbre.core.spectrum import SAMPLE_RATE
from timbre.core.telephone import compute_telephone_gains
from timbre.engine.methods.onnx import OnnxExtractor


@pytest.fixture(scope="module")
def utterance():
    return load_detector().detect_speech(load_samples("john", "sample-1"))


@pytest.mark.parametrize(
    ("input_name", "requested_window", "expected_window", "expected_scale"),
    [("feats", None, "hamming", 32768), ("feature", None, "povey", 1), ("x", "hamming", "hamming", 32768)],
)
def test_network_receives_centered_filterbank_in_its_convention(
    utterance, input_name, requested_window, expected_window, expected_scale
):
    segment = utterance.select_frames(np.arange(50, 150))
    frames = extract_centered_frames(segment.samples, np.arange(100))
    log_energies = compute_log_filterbank(expected_scale * 0.1 * frames / frames.std(), 80, expected_window)
    expected = np.abs((log_energies - log_energies.mean(axis=0)) @ WEIGHTS).mean(axis=0)
    network = load_network(build_onnx_model(input_name=input_name), requested_window)
    assert network.sample_scale == expected_scale
    np.testing.assert_allclose(network.embed_utterance(segment), expected, atol=1e-5 * np.linalg.norm(expected))


def test_embed_utterance_is_invariant_to_gain_offset_and_padding(utterance):
    network = load_network(build_onnx_model())
    modified = load_detector().detect_speech(np.pad(utterance.samples / 1000, 20 * SAMPLE_RATE) + 0.001)
    np.testing.assert_allclose(network.embed_utterance(modified), network.embed_utterance(utterance), atol=1e-3)


def test_embed_utterance_splits_long_recording_into_equal_chunks(utterance):
    shape_graph = """
        shape = Shape(feature) sizes = Cast <to = 1> (shape)
        axes = Constant <value = int64[1] {0}> () out = Unsqueeze(sizes, axes)"""
    utterance = replace(
        utterance, samples=np.resize(utterance.samples, 41 * SAMPLE_RATE), speech_mask=np.ones(4000, bool)
    )
    batch_size, frame_count, _ = load_network(build_onnx_model(shape_graph)).embed_utterance(utterance)
    assert frame_count / batch_size == pytest.approx(4000 / 3, abs=1)


def test_network_copy_returns_identical_vector(utterance):
    network = load_network(build_onnx_model())
    np.testing.assert_array_equal(copy.deepcopy(network).embed_utterance(utterance), network.embed_utterance(utterance))


def test_test_time_augmentation_reduces_telephone_mismatch(utterance):
    content = encode_with_soundfile(apply_filter(utterance.samples, compute_telephone_gains()), 8000, "ULAW")
    telephone_utterance = load_detector().detect_speech(decode_audio(content).channels[0])
    extractors = [OnnxExtractor(load_network(build_onnx_model()), weight) for weight in (0, 0.5)]
    (wideband, narrowband), (augmented_wideband, augmented_narrowband) = (
        map(extractor.accumulate_statistics, (utterance, telephone_utterance)) for extractor in extractors
    )
    mismatch = np.linalg.norm(wideband - narrowband)
    assert np.linalg.norm(augmented_wideband - narrowband) < 0.8 * mismatch
    assert np.linalg.norm(augmented_narrowband - wideband) < mismatch
