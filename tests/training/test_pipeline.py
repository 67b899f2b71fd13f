import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from tests.support.audio import encode_with_soundfile, load_samples, make_corpus
from tests.training.progress import RecordingReporter
from timbre import Waveform, load_bundle, train_model
from timbre.cli import main
from timbre.corpus import FileSource, read_corpus
from timbre.errors import InvalidCorpus, InvalidRecipe
from timbre.training import pipeline
from timbre.training.progress import NoticeKind
from timbre.training.recipes.loading import load_recipe


@pytest.fixture(scope="module")
def entries(corpus):
    return read_corpus(corpus)


@pytest.fixture(scope="module")
def training_result(corpus, tmp_path_factory):
    progress, directory = RecordingReporter(), tmp_path_factory.mktemp("bundle")
    return train_model(str(corpus), str(directory), "tiny", progress=progress, thread_count=1), progress


def write_noise_directory(directory):
    directory.mkdir(parents=True)
    (directory / "white.wav").write_bytes(encode_with_soundfile(np.random.default_rng(0).normal(0, 0.1, 8000)))
    return directory


def assert_ranks_target_first(model):
    template = model.build_template([model.extract_embedding(Waveform((load_samples("john"),)))])
    probes = [model.extract_embedding(Waveform((load_samples(name, "sample-1"),))) for name in ("john", "cori")]
    target_score, nontarget_score = model.score_templates(template.to_batch(), probes)[0]
    assert np.isfinite([target_score, nontarget_score]).all()
    assert target_score > nontarget_score


def test_train_model_separates_speakers_with_nondecreasing_objectives(training_result):
    bundle, progress = training_result
    assert_ranks_target_first(bundle.model)
    assert bundle.description["figures"]["eer"] < 25
    assert set(progress.curves) == {"UBM log-likelihood", "T bound", "back end log-likelihood"}
    for values in progress.curves.values():
        assert np.diff(values).min() > -1e-4


def test_bundle_contains_no_speaker_id_and_no_path_component(entries, corpus, tmp_path):
    overrides = [
        f"augment.noise={write_noise_directory(tmp_path / 'alice' / 'street-audio')}",
        f"augment.rooms={write_noise_directory(tmp_path / 'alice' / 'office-audio')}",
        "calibration.recordings=20",
    ]
    train_model(entries[:48], tmp_path / "bundle", "tiny", overrides=overrides)

    text = "".join((tmp_path / "bundle" / name).read_text() for name in ("bundle.json", "README.md"))
    for private_text in ("speaker-0", corpus.name, tmp_path.name, "alice", "street-audio", "office-audio"):
        assert private_text not in text


def test_model_card_metrics_cover_all_held_out_speakers_and_report_used_count(entries, tmp_path, monkeypatch):
    evaluated_entries, evaluate_model = [], pipeline.evaluate_model

    def record_evaluation(model, trial_list, **options):
        evaluated_entries.extend(trial_list.entries[index] for index in trial_list.list_used_entry_indices())
        return evaluate_model(model, trial_list, **options)

    monkeypatch.setattr(pipeline, "evaluate_model", record_evaluation)
    bundle = train_model(
        entries[:30], tmp_path, "tiny", overrides=["calibration.recordings=24"], dev_corpus=entries[72:]
    )

    assert len(evaluated_entries) == 24
    assert {entry.speaker_id for entry in evaluated_entries} == {entry.speaker_id for entry in entries[72:]}
    assert bundle.description["data"]["calibration"] == {"recordings": 72, "speakers": 12}
    assert bundle.description["data"]["evaluation"] == {"recordings": 24, "speakers": 12}
    model_card = (tmp_path / "README.md").read_text()
    assert "Measured on 24 recordings of 12 speakers" in model_card
    assert "Calibration used at most 24" in model_card


def test_train_model_resumes_to_identical_bundle_with_other_thread_count(entries, training_result, tmp_path):
    options = {"recipe": "tiny", "checkpoint_directory": tmp_path / "checkpoints", "thread_count": 2}
    with pytest.raises(KeyboardInterrupt):
        train_model(entries, tmp_path / "bundle", progress=RecordingReporter(interrupt_label="vectors"), **options)
    assert not (tmp_path / "bundle").exists()
    progress = RecordingReporter()

    bundle = train_model(entries, tmp_path / "bundle", progress=progress, **options)

    assert bundle.id == training_result[0].id
    assert not [label for label in progress.stages if "iteration" in label]


def test_train_command_reports_each_skipped_file_once(corpus, tmp_path):
    shutil.copytree(corpus, tmp_path / "corpus")
    rows = [f"{path},{path.parts[-3]}" for path in sorted((tmp_path / "corpus").rglob("*.wav"))]
    (tmp_path / "text.wav").write_text("not audio")
    (tmp_path / "silent.wav").write_bytes(encode_with_soundfile(np.zeros(32_000)))
    rows += ["text.wav,a", "silent.wav,b", "missing.wav,c"]
    (tmp_path / "list.csv").write_text("\n".join(["path,speaker", *rows]))

    result = CliRunner().invoke(
        main, ["train", str(tmp_path / "list.csv"), "--out", str(tmp_path / "bundle"), "--recipe", "tiny", "--json"]
    )

    assert json.loads(result.stdout)["model"] == load_bundle(tmp_path / "bundle").id
    for name in ("text.wav", "silent.wav", "missing.wav"):
        assert result.stderr.count(f"Skipped {name}") == 1


def test_default_recipe_reduces_sizes_and_anonymizes_cohort_on_small_corpus(tmp_path):
    overrides = [
        "learned.steps=8",
        "learned.hidden=16",
        "augment.speeds=[1.1]",
        "augment.copies=1",
        f"augment.noise={write_noise_directory(tmp_path / 'noise')}",
        "ubm.components=8",
        "ubm.iterations=3",
        "calibration.speakers=6",
    ]
    entries = read_corpus(make_corpus(tmp_path / "corpus", speaker_count=38, utterance_count=2))
    progress = RecordingReporter()

    model = train_model(entries, tmp_path / "bundle", overrides=overrides, progress=progress).model

    assert_ranks_target_first(model)
    assert "backend.lda is reduced" in progress.join_messages(NoticeKind.REDUCED_SIZE)
    vectors = np.array([model.extract_embedding(entry.load_waveform()).vector for entry in entries])
    assert np.linalg.norm(model.method.fusion.cohort[:, None] - vectors, axis=2).min() > 0.3


def test_train_model_warns_with_one_recording_per_speaker(tmp_path):
    progress = RecordingReporter()
    corpus = make_corpus(tmp_path / "corpus", speaker_count=24, utterance_count=1, seconds=6)
    assert_ranks_target_first(train_model(corpus, tmp_path / "bundle", "tiny", progress=progress).model)
    assert "No speaker has two recordings" in progress.join_messages(NoticeKind.WARNING)


def test_train_model_accepts_duplicate_recordings(entries, tmp_path):
    duplicates = [replace(entry, id=f"{entry.id}{index}") for entry in entries[::6] for index in range(4)]
    assert_ranks_target_first(train_model(duplicates, tmp_path, "tiny").model)


def test_train_model_validates_input_before_first_stage(entries, bundle, tmp_path):
    progress = RecordingReporter()
    with pytest.raises(InvalidCorpus, match="has 3 speakers"):
        train_model(entries[:18], tmp_path, "tiny", progress=progress)
    with pytest.raises(InvalidCorpus, match="in both"):
        train_model(entries, tmp_path, "tiny", dev_corpus=entries[:30], progress=progress)
    with pytest.raises(InvalidRecipe, match=r"augment\.rooms"):
        train_model(entries, tmp_path, "tiny", overrides=[f"augment.rooms={tmp_path}"], progress=progress)
    with pytest.raises(InvalidRecipe, match="overrides cannot be applied"):
        train_model(entries, tmp_path, load_recipe("tiny"), overrides=["seed=1"], progress=progress)
    for recipe in ("tiny", load_recipe("jfa")):
        with pytest.raises(InvalidRecipe, match="recipe of base_bundle"):
            train_model(entries, tmp_path, recipe, base_bundle=bundle, progress=progress)
    assert not progress.stages


def test_train_model_rejects_corpus_without_speech(entries, tmp_path):
    (tmp_path / "silent.wav").write_bytes(encode_with_soundfile(np.zeros(32_000)))
    silent_entries = [replace(entry, source=FileSource(tmp_path / "silent.wav")) for entry in entries]
    with pytest.raises(InvalidCorpus, match="second of speech"):
        train_model(silent_entries, tmp_path / "bundle", "tiny")
