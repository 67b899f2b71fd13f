"""`timbre models import-kaldi`, through the example of docs/how-to/kaldi-models.md."""

import json
import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from kaldi_native_io import RandomAccessFloatVectorReader

from tests.support.audio import get_example_path, make_wav
from tests.support.service import assert_problem, assert_success
from tests.training.kaldi_models import KALDI_MODELS
from timbre.bundles import load_model, pack_bundle
from timbre.bundles.validation import validate_model
from timbre.cli import main
from timbre.engine.scoring.kaldi import KaldiBackend

GUIDE = Path(__file__).parents[2] / "docs" / "how-to" / "kaldi-models.md"
RECIPE_LAYOUT = {
    "conf": ("mfcc.conf", "vad.conf"),
    "exp/extractor": ("final.dubm", "final.ie", "delta_opts"),
    "exp/ivectors_train": ("mean.vec", "transform.mat", "plda"),
}


def run_timbre(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), env={"TIMBRE_MODEL": None}, catch_exceptions=False)


@pytest.fixture(scope="module")
def recipe_directory(corpus, tmp_path_factory):
    """A Kaldi recipe's directory, after every command of the guide has succeeded in it."""
    directory = tmp_path_factory.mktemp("recipe")
    with chdir(directory):
        for subdirectory, names in RECIPE_LAYOUT.items():
            Path(subdirectory).mkdir(parents=True)
            for name in names:
                shutil.copy(KALDI_MODELS / "voxceleb" / name, subdirectory)
        for speaker_directory in sorted(corpus.iterdir())[:16]:
            shutil.copytree(speaker_directory, Path("dev", speaker_directory.name))
        Path("enroll.wav").write_bytes(make_wav("john"))
        Path("probe.wav").write_bytes(make_wav("john", "sample-1"))
        for line in "".join(re.findall(r"```sh\n(.*?)```", GUIDE.read_text(), re.DOTALL)).splitlines():
            result = run_timbre(*shlex.split(line)[1:])
            assert result.exit_code in (0, 1), f"{line}: {result.output}"  # 1 is a reject
    return directory


@pytest.mark.parametrize("name", ["kaldi-model", "adapted"])
def test_calibrated_bundle_passes_validation_and_rejects_impostor(recipe_directory, name):
    validate_model(model := load_model(recipe_directory / name))
    assert isinstance(model.method.fusion.backends[0], KaldiBackend)
    result = run_timbre("compare", "--model", recipe_directory / name, *map(get_example_path, ("john", "cori")))
    assert (result.exit_code, result.stdout.split(":")[0]) == (1, "reject")
    assert "Trained outside Timbre." in (recipe_directory / name / "README.md").read_text()


def test_dev_option_calibrates_without_changing_embeddings(recipe_directory, tmp_path):
    output_path = tmp_path / "embeddings.npz"
    run_timbre("embed", "--model", recipe_directory / "uncalibrated", recipe_directory / "dev", "--out", output_path)
    with (
        np.load(output_path) as vectors,
        RandomAccessFloatVectorReader(f"ark:{recipe_directory}/embeddings.ark") as ark,
    ):
        assert len(vectors) == 96
        for key, vector in vectors.items():
            np.testing.assert_array_equal(vector, ark[key])


def test_uncalibrated_bundle_does_not_compare(recipe_directory):
    result = run_timbre(
        "compare", "--model", recipe_directory / "uncalibrated", *map(get_example_path, ("john", "cori"))
    )
    assert result.exit_code == 2
    assert "no calibration" in result.stderr


def test_uncalibrated_bundle_evaluates_without_decisions(recipe_directory, tmp_path):
    enrollment, target, nontarget = (
        f"speaker-00{speaker}/session-0/clip-{clip}.wav" for speaker, clip in ("00", "01", "10")
    )
    (tmp_path / "trials").write_text(f"1 {enrollment} {target}\n0 {enrollment} {nontarget}\n")
    arguments = recipe_directory / "dev", tmp_path / "trials", "--model", recipe_directory / "uncalibrated"
    result = run_timbre("evaluate", *arguments, "--out", tmp_path)
    metrics = json.loads((tmp_path / "figures.json").read_text())
    assert metrics["eer"] == 0 and "false_accept" not in metrics
    assert re.search(r"False accepts at the model's threshold +uncalibrated", result.stdout)
    assert [line.split("\t")[-1] for line in (tmp_path / "scores.tsv").read_text().splitlines()] == ["decision", "", ""]


def test_calibrated_bundle_serves_enroll_and_verify(recipe_directory, create_database, open_app):
    """The tiny model is weak, so it accepts a target only at a lenient false-accept rate."""
    client = open_app(create_database(model=recipe_directory / "kaldi-model", max_false_accept=0.5)).admin
    assert_success(client.enroll_speaker("ljspeech"))
    decisions = [
        assert_success(client.verify_speaker("ljspeech", make_wav(speaker, "sample-2")))["decision"]
        for speaker in ("ljspeech", "cori")
    ]
    assert decisions == ["accept", "reject"]


@pytest.mark.sqlite_only
def test_uncalibrated_bundle_is_neither_served_nor_uploaded(recipe_directory, create_database, start_server, open_app):
    settings = create_database()
    server = start_server(settings, "--model", recipe_directory / "uncalibrated")
    assert server.process.wait(120) == 2
    assert "no calibration" in server.log_path.read_text()

    client = open_app(settings).admin  # the failed start left the database usable
    response = client.post("/v1/admin/models", content=pack_bundle(recipe_directory / "uncalibrated"))
    assert "no calibration" in assert_problem(response, 422, "invalid_bundle")
    assert_success(client.post("/v1/admin/models", content=pack_bundle(recipe_directory / "kaldi-model")))
