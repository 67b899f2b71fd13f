"""Alignment by a network, with a tiny generated one: magnitudes of random filters, every 20 ms."""

import numpy as np
import onnx
import onnx.parser
import pytest
from scipy import special, stats

from tests.support.audio import load_samples
from tests.support.onnx_networks import write_onnx_model
from tests.support.supervectors import assert_nondecreasing, make_random_gmm
from tests.training.progress import RecordingReporter
from timbre.bundles.validation import validate_model
from timbre.core.statistics import BaumWelchStatistics
from timbre.engine.methods.network_alignment import AlignmentNetwork, NetworkAligner
from timbre.errors import InvalidRecipe
from timbre.settings import Settings
from timbre.training.methods.network_alignment import estimate_class_gaussians
from timbre.training.pipeline import train_model
from timbre.training.recipes.features import MfccSection
from timbre.training.recipes.loading import parse_recipe
from timbre.training.recipes.uploaded_recipes import parse_uploaded_recipe

FILTERS = np.random.default_rng(0).normal(0, 0.1, (9, 1, 400)).astype(np.float32)
RECIPE = 'method = "network-alignment"\nnetwork = "recognizer.onnx"\nalignment.excluded_classes = [0]'
OVERRIDES = ["ivector.rank=20", "backend.lda=10", "calibration.speakers=8", "calibration.recordings=40"]


def build_recognizer():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 14]> tiny (float[B, S] audio) => (float[B, T, C] logits) {
            axis = Constant <value_ints = [1]> ()
            channels = Unsqueeze(audio, axis)
            responses = Conv <strides = [320]> (channels, filters)
            magnitudes = Abs(responses)
            logits = Transpose <perm = [0, 2, 1]> (magnitudes)
        }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(FILTERS, "filters"))
    return model


def load_recognizer(**options):
    return AlignmentNetwork(np.frombuffer(build_recognizer().SerializeToString(), np.uint8), **options)


def compute_reference_logits(samples, speech_mask):
    samples = (samples - samples.mean()) / samples.std()
    outputs = [abs(FILTERS[:, 0] @ samples[start : start + 400]) for start in range(0, len(samples) - 399, 320)]
    centers = [160 * index + 200 for index in np.flatnonzero(speech_mask)]
    return np.array([outputs[center * len(outputs) // len(samples)] for center in centers])


@pytest.fixture(scope="module")
def utterance(model):
    return model.detector.detect_speech(load_samples("john", "sample-1"))


def test_statistics_and_bound_match_reference_formula(utterance):
    feature_extractor, ubm = MfccSection().build_extractor(), make_random_gmm(np.random.default_rng(0), 8, 40)
    aligner = NetworkAligner(feature_extractor, ubm, 0.5, 1e6, load_recognizer(excluded_classes=(0,), temperature=2.0))

    statistics = aligner.align_utterance(utterance, second_order=True)

    counts, sums, squares, bound = np.zeros(8), np.zeros((8, 40)), np.zeros((8, 40)), 0.0
    logits = compute_reference_logits(utterance.samples, utterance.speech_mask)
    for frame, frame_logits in zip(feature_extractor.extract_features(utterance), logits, strict=True):
        log_densities = stats.norm.logpdf(frame, ubm.means, np.sqrt(ubm.variances)).sum(axis=1)
        for c, posterior in enumerate(special.softmax(frame_logits[1:] / 2)):
            counts[c] += posterior
            sums[c] += posterior * frame
            squares[c] += posterior * frame**2
            bound += posterior * (np.log(ubm.weights[c] / posterior) + log_densities[c])
    for actual, expected in zip(vars(statistics).values(), (counts, sums, squares, bound), strict=True):
        np.testing.assert_allclose(actual, 0.5 * expected, rtol=1e-3, atol=1e-2)


def test_long_audio_runs_in_chunks_and_skips_those_without_speech(utterance):
    selection = utterance.select_frames(np.r_[20:120, 220:320])
    logits = [compute_reference_logits(selection.samples[start:][:16_240], np.ones(100)) for start in (0, 32_000)]
    posteriors = load_recognizer(max_chunk_frames=100).compute_posteriors(selection)
    np.testing.assert_allclose(posteriors, special.softmax(np.concatenate(logits), axis=1), atol=1e-3)


def test_class_without_frames_gets_global_gaussian():
    frames = np.random.default_rng(0).normal(3, 2, (1000, 2))
    posteriors = np.tile([1.0, 0.0], (1000, 1))
    gmm = estimate_class_gaussians(
        BaumWelchStatistics(posteriors.sum(axis=0), posteriors.T @ frames, posteriors.T @ frames**2)
    )
    np.testing.assert_allclose(gmm.means, [frames.mean(axis=0)] * 2, rtol=1e-5)
    np.testing.assert_allclose(gmm.variances, [frames.var(axis=0)] * 2, rtol=1e-5)


def test_recipe_trains_and_adapts_without_network_file(corpus, tmp_path):
    path, progress = tmp_path / "recognizer.onnx", RecordingReporter()
    overrides = [f"network={write_onnx_model(path, build_recognizer())}", "ivector.update_variances=true", *OVERRIDES]
    bundle = train_model(corpus, tmp_path / "model", parse_recipe(RECIPE, overrides), progress=progress)
    path.unlink()
    validate_model(bundle.model)
    assert bundle.description["figures"]["eer"] < 40  # chance is 50; random filters are a poor recognizer
    assert bundle.description["recipe"]["network"] == ""
    assert_nondecreasing(progress.curves["T bound"])
    adapted_bundle = train_model(corpus, tmp_path / "adapted", base_bundle=bundle)
    assert isinstance(adapted_bundle.model.method.extractors[0].aligner, NetworkAligner)


def test_incompatible_network_is_rejected(corpus, tmp_path):
    overrides = [f"network={write_onnx_model(tmp_path / 'speaker.onnx')}"]
    with pytest.raises(InvalidRecipe, match=r"one float input of \(batch, samples\)"):
        train_model(corpus, tmp_path / "model", parse_recipe(RECIPE, overrides))
    with pytest.raises(ValueError, match="excluded_classes must be some, but not all, of 0 to 8"):
        load_recognizer(excluded_classes=(9,))


def test_uploaded_recipe_resolves_network_inside_corpus_directory(tmp_path):
    recipe = parse_uploaded_recipe(RECIPE, [], Settings(corpus_dir=tmp_path))
    assert recipe.network == str(tmp_path / "recognizer.onnx")
