"""Imported Kaldi models, against the i-vectors and scores that Kaldi computed."""

import shutil

import numpy as np
import pytest

from tests.support.audio import load_samples
from tests.training.kaldi_models import (
    ENROLLMENTS,
    KALDI_MODELS,
    PROBE_IDS,
    RECORDING_IDS,
    SAMPLE_RATES,
    encode_recording,
)
from tests.training.progress import RecordingReporter
from timbre.audio import decode_audio
from timbre.bundles.validation import validate_model
from timbre.core.lda import normalize_length
from timbre.core.waveform import Waveform
from timbre.engine.templates import stack_templates
from timbre.errors import ChannelRequired, InvalidBundle, InvalidRecipe
from timbre.training.importers.kaldi.bundle import import_kaldi_bundle
from timbre.training.importers.kaldi.conversion import convert_kaldi_model, read_ubm
from timbre.training.pipeline import train_model
from timbre.training.progress import ProgressReporter

MODEL_FILES = ("final.ie", "final.dubm", "mean.vec", "plda", "transform.mat")


def import_model(recipe_name, output_directory):
    return import_kaldi_bundle([KALDI_MODELS / recipe_name], output_directory, None, ProgressReporter()).model


def read_rows(recipe_name, file_name):
    return map(str.split, (KALDI_MODELS / recipe_name / file_name).read_text().splitlines())


def format_array(array):
    return "[\n" + "\n".join(" ".join(map(str, row)) for row in array) + " ]\n"


@pytest.fixture(scope="module")
def uncalibrated_model(tmp_path_factory):
    return import_model("voxceleb", tmp_path_factory.mktemp("bundle"))


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(KALDI_MODELS / "voxceleb", tmp_path / "kaldi")


@pytest.mark.parametrize(("recipe_name", "score_tolerance"), [("voxceleb", 0.001), ("sre10", 0.03)])
def test_ivectors_and_scores_match_kaldi(recipe_name, score_tolerance, tmp_path):
    """The 8 kHz audio of sre10 is resampled to 16 kHz and back, which Kaldi does not do."""
    model = import_model(recipe_name, tmp_path)
    embeddings = {
        key: model.extract_embedding(decode_audio(encode_recording(key, recipe_name))) for key in RECORDING_IDS
    }
    expected_ivectors = {row[0]: np.array(row[2:-1], float) for row in read_rows(recipe_name, "ivectors.txt")}
    for key, embedding in embeddings.items():
        assert normalize_length(embedding.vector) @ normalize_length(expected_ivectors[key]) > 0.999

    templates = stack_templates(
        model.build_template([embeddings[key] for key in keys]) for keys in ENROLLMENTS.values()
    )
    scores = model.score_templates(templates, [embeddings[key] for key in PROBE_IDS]).ravel()
    expected_scores = [float(row[2]) for row in read_rows(recipe_name, "scores.txt")]
    assert np.corrcoef(scores, expected_scores)[0, 1] > 0.999
    np.testing.assert_allclose(scores, expected_scores, atol=score_tolerance * np.ptp(expected_scores))


def test_read_ubm_recovers_full_covariances(tmp_path):
    rng = np.random.default_rng(0)
    means, roots = rng.normal(size=(2, 3)), rng.normal(size=(2, 3, 5))
    precisions = np.linalg.inv(roots @ roots.mT)
    triangles = "".join(format_array(row[: i + 1] for i, row in enumerate(matrix)) for matrix in precisions)
    scaled_means = format_array(np.matvec(precisions, means))
    path = tmp_path / "final.ubm"
    path.write_text(f"<FullGMM> <WEIGHTS> [ 0.4 0.6 ] <MEANS_INVCOVARS> {scaled_means} <INV_COVARS> {triangles}")
    ubm = read_ubm(path, 3)
    np.testing.assert_allclose(ubm.means, means, rtol=1e-5)
    np.testing.assert_allclose(ubm.cholesky_factors @ ubm.cholesky_factors.mT, roots @ roots.mT, atol=1e-5)


def test_lda_offset_column_is_applied(directory):
    rng = np.random.default_rng(0)
    mean, matrix, vectors = rng.normal(size=16), rng.normal(size=(12, 17)), rng.normal(size=(3, 16))
    (directory / "mean.vec").write_text(format_array([mean]))
    (directory / "transform.mat").write_text(format_array(matrix))
    (backend,) = convert_kaldi_model([directory], ProgressReporter()).fusion.backends
    expected = (vectors - mean) @ matrix[:, :-1].T + matrix[:, -1]
    np.testing.assert_allclose(backend.projection(vectors), expected, atol=1e-4)


def test_missing_delta_options_use_kaldi_defaults_with_warning(directory):
    (directory / "delta_opts").unlink()
    progress = RecordingReporter()
    (extractor,) = convert_kaldi_model([directory], progress).extractors
    assert extractor.feature_extractor.deltas.delta_window == 2
    assert "delta_opts" in progress.notices[0].message


@pytest.mark.parametrize("recipe_name", SAMPLE_RATES)
@pytest.mark.parametrize("damage", ["empty", "truncated", "other content"])
def test_error_names_corrupt_model_file(recipe_name, damage, tmp_path):
    directory = shutil.copytree(KALDI_MODELS / recipe_name, tmp_path / "kaldi")
    (directory / "final.ubm").unlink(missing_ok=True)
    for path in filter(lambda path: path.exists(), map(directory.joinpath, MODEL_FILES)):
        content = path.read_bytes()
        path.write_bytes({"empty": b"", "truncated": content[: len(content) // 2]}.get(damage, b"\0B\xff<html> [ x ]"))
        with pytest.raises(InvalidBundle, match=f"{path.name} cannot be imported"):
            import_kaldi_bundle([directory], tmp_path / "bundle", None, ProgressReporter())
        path.write_bytes(content)
    assert not (tmp_path / "bundle").exists()


@pytest.mark.parametrize(
    ("file_name", "text", "message"),
    [
        ("mfcc.conf", "--num-ceps=13", "from mfcc.conf and delta_opts"),
        ("mfcc.conf", "--htk-compat", "unsupported option '--htk-compat'"),
        ("mfcc.conf", "--sample-frequency=44100", "--sample-frequency is 44100"),
        ("mfcc.conf", "--window-type=blackman", "--window-type"),
        ("mfcc.conf", "--dither=nan", "--dither"),
        ("vad.conf", "--vad-energy-threshold=high", "--vad-energy-threshold"),
        ("mean.vec", "[ 1 2 3 ]", r"shape \(3,\); expected \(16,\)"),
        ("mean.vec", "[ nan ]", "not finite"),
        ("plda", "<Plda> [ 0 ] [ 1 ] [ 1 ] </Plda>", "from final.ie and transform.mat"),
        ("final.ie", "<IvectorExtractor> <w> [ 1 ]", "--use-weights=true"),
        ("final.ie", "<IvectorExtractor> <w> [ ] <w_vec> [ 1 ] <M> 1 ", "1 components, but the UBM has 24"),
    ],
)
def test_unsupported_or_mismatched_file_is_rejected(directory, file_name, text, message):
    (directory / file_name).write_text(text)
    with pytest.raises(InvalidBundle, match=message):
        convert_kaldi_model([directory], ProgressReporter())


def test_error_names_missing_and_ambiguous_files(directory):
    with pytest.raises(InvalidBundle, match=r"mfcc\.conf differ"):
        convert_kaldi_model([directory, KALDI_MODELS / "sre10"], ProgressReporter())
    (directory / "final.dubm").unlink()
    with pytest.raises(InvalidBundle, match=r"no final\.ubm or final\.dubm"):
        convert_kaldi_model([directory], ProgressReporter())


def test_uncalibrated_model_makes_no_decision(uncalibrated_model):
    model, waveform = uncalibrated_model, Waveform([load_samples("john")], 0.0)
    embedding = model.extract_embedding(waveform)
    template = model.build_template([embedding])
    for operation in (
        lambda: model.enroll_speaker([waveform]),
        lambda: model.verify_speaker(template, waveform),
        lambda: model.score_trial(template, embedding, 0.01),
        lambda: validate_model(model),
    ):
        with pytest.raises(InvalidBundle, match="no calibration"):
            operation()
    with pytest.raises(ChannelRequired):
        model.extract_embedding(Waveform([load_samples("john")] * 2, 0.0))


def test_training_with_kaldi_method_names_import_command(corpus, tmp_path):
    with pytest.raises(InvalidRecipe, match="import-kaldi"):
        train_model(corpus, tmp_path, "tiny", overrides=["method=kaldi"])
