"""The sample scale of ONNX networks, their telemetry setting, and their use in bundles."""

import copy
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx.parser
import pytest
from scipy import signal

from timbre.bundles import round_to_stored_precision, save_bundle
from timbre.bundles.components import MODEL_CODEC
from timbre.bundles.format1 import upgrade_configuration
from timbre.core.filterbank import compute_log_filterbank, extract_centered_frames
from timbre.core.lda import Projection, normalize_length
from timbre.engine.methods.embedding import EmbeddingMethod
from timbre.engine.methods.onnx import OnnxExtractor
from timbre.engine.methods.onnx_network import OnnxNetwork
from timbre.engine.scoring.backend import Backend
from timbre.engine.scoring.fusion import ScoreFusion
from timbre.engine.templates import stack_templates


def serialize_network(input_name):
    """Return a network that outputs the mean absolute value of each band."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 14]> pooling (float[B, T, 80] {input_name}) => (float[B, R] output) {{
            magnitudes = Abs({input_name}) output = ReduceMean <axes = [1], keepdims = 0> (magnitudes)
        }}""")
    return np.frombuffer(model.SerializeToString(), np.uint8)


@pytest.fixture(scope="module")
def lowpassed_utterance(utterances):
    """Its upper bands reach the filter banks' floor unless the samples are scaled."""
    samples = signal.sosfilt(signal.butter(16, 3400, fs=16_000, output="sos"), utterances[1].samples)
    return replace(utterances[1], samples=samples.astype(np.float32)).select_frames(np.arange(50, 150))


def compute_reference_vector(utterance, window_function, sample_scale):
    frames = extract_centered_frames(utterance.samples.astype(np.float64), np.arange(100))
    log_energies = compute_log_filterbank(sample_scale * 0.1 * frames / frames.std(), 80, window_function)
    return normalize_length(np.abs(log_energies - log_energies.mean(axis=0)).mean(axis=0))


@pytest.mark.parametrize(
    ("input_name", "requested_window", "window_function", "sample_scale"),
    [("feats", None, "hamming", 32768), ("x", "hamming", "hamming", 32768), ("x", None, "povey", 1)],
)
def test_network_scales_samples_to_int16_range_only_for_wespeaker(
    lowpassed_utterance, input_name, requested_window, window_function, sample_scale
):
    network = round_to_stored_precision(OnnxNetwork(serialize_network(input_name), requested_window))
    expected = compute_reference_vector(lowpassed_utterance, window_function, sample_scale)
    np.testing.assert_allclose(normalize_length(network.embed_utterance(lowpassed_utterance)), expected, atol=2e-4)


def test_format1_network_keeps_unscaled_samples(lowpassed_utterance):
    configuration = {"type": "speaker-network", "fields": {"onnx": {"array": "root.onnx"}, "taper": None}}
    network = MODEL_CODEC.decode_value(upgrade_configuration(configuration), {"root.onnx": serialize_network("feats")})
    expected = compute_reference_vector(lowpassed_utterance, "hamming", 1)
    assert np.abs(expected - compute_reference_vector(lowpassed_utterance, "hamming", 32768)).max() > 1e-3
    for instance in (network, copy.deepcopy(network), round_to_stored_precision(network)):
        np.testing.assert_allclose(normalize_length(instance.embed_utterance(lowpassed_utterance)), expected, atol=2e-5)


def test_network_disables_telemetry_before_creating_session(tmp_path):
    (tmp_path / "onnxruntime.py").write_text("""
import os
print("environment:", os.environ["ORT_DISABLE_TELEMETRY"])
def disable_telemetry_events(): print("disabled")
def SessionOptions(): raise SystemExit
""")
    script = """
import os
os.environ["ORT_DISABLE_TELEMETRY"] = "0"
from timbre.engine.methods.onnx_network import OnnxNetwork
OnnxNetwork(None)
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.splitlines() == ["environment: 1", "disabled"]


def test_bundle_fuses_onnx_and_ivector_extractors(model, utterances, tmp_path):
    extractors = OnnxExtractor(OnnxNetwork(serialize_network("x"))), model.method.extractors[0]
    backends = (
        Backend(Projection(np.zeros(80, np.float32), np.eye(80, dtype=np.float32)), None),
        model.method.fusion.backends[0],
    )
    weights = (3.0, 0.5)

    def score_utterances(method):
        embeddings = method.extract_embeddings(utterances)
        return method.score_templates(
            stack_templates(method.build_template([embedding]) for embedding in embeddings), embeddings
        )

    fused_method = EmbeddingMethod(extractors, ScoreFusion(backends, weights, None))
    loaded_method = save_bundle(tmp_path / "fused", replace(model, method=fused_method), {}, "").model.method

    expected = sum(
        weight * score_utterances(EmbeddingMethod((extractor,), ScoreFusion((backend,), (1.0,), None)))
        for extractor, backend, weight in zip(extractors, backends, weights, strict=True)
    )
    np.testing.assert_allclose(score_utterances(loaded_method), expected, atol=1e-3)
