import csv
import json
import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from timbre.corpus import CorpusEntry, FileSource, SkippedRecording
from timbre.engine.speaker_embedding import SpeakerEmbedding
from timbre.engine.templates import SpeakerTemplate, TemplateLayout
from timbre.evaluation import Enrollment, TrialList, report, score_trials
from timbre.evaluation.plots import render_det_plot
from timbre.results import AudioQuality

SOURCE = FileSource(Path())
QUALITY = AudioQuality(5, 30, 8000, 0)


class DotProductModel:
    """A fake model with closed-form scores and thresholds, which counts the scores that it computes."""

    threshold_offset = SimpleNamespace(target_template_count=3, max_impostor_count=33)
    calibration = object()  # score_trials only checks that it is not None
    score_count = 0

    def build_template(self, embeddings):
        vector = np.mean([embedding.vector for embedding in embeddings], axis=0)
        return SpeakerTemplate(TemplateLayout({"vector": len(vector)}), vector)

    def score_templates(self, templates, probes):
        self.score_count += len(templates) * len(probes)
        return templates.matrix @ np.array([probe.vector for probe in probes]).T

    def compute_threshold_offset(self, impostor_templates, probes):
        self.impostor_templates = impostor_templates
        return 1.5

    def compute_thresholds(self, templates, probes, max_false_accept, threshold_offset):
        probe_terms = np.array([probe.vector[1] for probe in probes])
        return templates.matrix[:, :1] + probe_terms - np.log(max_false_accept) + threshold_offset


def make_random_trials(speaker_count, trial_count, id_template="{}.wav"):
    """Entries 3n and 3n + 1 enroll speaker n, and entry 3n + 2 is that speaker's probe."""
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(speaker_count, 8)).repeat(3, axis=0) + rng.normal(0, 0.7, (3 * speaker_count, 8))
    entries = [CorpusEntry(SOURCE, id_template.format(index), str(index // 3)) for index in range(len(vectors))]
    enrollment_speakers, probe_speakers = rng.integers(speaker_count, size=(2, trial_count))
    probe_speakers[::5] = enrollment_speakers[::5]
    enrollments = [Enrollment(id_template.format(n), (3 * n, 3 * n + 1)) for n in range(speaker_count)]
    is_target = enrollment_speakers == probe_speakers
    trial_list = TrialList(entries, enrollments, enrollment_speakers, 3 * probe_speakers + 2, is_target)
    return trial_list, {index: SpeakerEmbedding(vector, QUALITY) for index, vector in enumerate(vectors)}


def make_skipped_recordings(entry_indices):
    return {index: SkippedRecording(f"{index}.wav", "too short") for index in entry_indices}


@pytest.mark.parametrize("speaker_count", [20, 1500], ids=["dense", "sparse"])
def test_score_trials_matches_loop_over_trials(speaker_count):
    trial_list, embeddings = make_random_trials(speaker_count, 2000)
    model = DotProductModel()
    evaluation = score_trials(model, trial_list, embeddings, max_false_accept=0.05)
    assert model.score_count < 100 * 2000

    for index, (speaker, probe_index) in enumerate(
        zip(trial_list.enrollment_indices, trial_list.probe_indices, strict=True)
    ):
        template = (embeddings[3 * speaker].vector + embeddings[3 * speaker + 1].vector) / 2
        probe = embeddings[probe_index].vector
        assert evaluation.scores[index] == pytest.approx(template @ probe)
        assert evaluation.accepted[index] == (template @ probe >= template[0] + probe[1] + np.log(20) + 1.5)


def test_score_trials_computes_no_unused_scores_for_frame_based_methods():
    trial_list, embeddings = make_random_trials(200, 500)
    model = DotProductModel()
    frame_embeddings = {index: replace(embedding, frames=np.zeros((1, 1))) for index, embedding in embeddings.items()}
    score_trials(model, trial_list, frame_embeddings)
    assert 0 < model.score_count <= 500


def test_metrics_count_failure_to_acquire_as_rejection():
    trial_list, embeddings = make_random_trials(20, 1000)
    evaluation = score_trials(DotProductModel(), trial_list, embeddings | make_skipped_recordings([0, 1, 3, 8]))
    is_unscored = (trial_list.enrollment_indices == 0) | (trial_list.probe_indices == 8)  # speaker 1 still has entry 4
    scores, is_target = np.where(is_unscored, 0, evaluation.scores), trial_list.is_target
    loss_sum = np.log2(1 + np.exp(-scores[is_target])).mean() + np.log2(1 + np.exp(scores[~is_target])).mean()

    np.testing.assert_array_equal(evaluation.scores == -np.inf, is_unscored)
    assert not evaluation.accepted[is_unscored].any()
    assert evaluation.metrics["refused"] == pytest.approx(100 * is_unscored.mean())
    assert evaluation.metrics["false_reject"] == pytest.approx(100 - 100 * evaluation.accepted[is_target].mean())
    assert evaluation.metrics["eer"] >= 100 * is_unscored[is_target].mean()
    assert evaluation.metrics["cllr"] == pytest.approx(loss_sum / 2)
    assert SkippedRecording("8.wav", "too short") in evaluation.skipped_recordings


def test_metrics_use_documented_operating_points():
    evaluation = score_trials(DotProductModel(), *make_random_trials(300, 5000))
    scores, is_target = evaluation.scores, evaluation.trial_list.is_target
    miss_rates = (scores[is_target] < scores[:, None]).mean(axis=1)
    false_alarm_rates = (scores[~is_target] >= scores[:, None]).mean(axis=1)
    expected = {
        "false_accept": 100 * evaluation.accepted[~is_target].mean(),
        "false_reject_at_1": 100 * miss_rates[false_alarm_rates <= 0.01].min(),
        "false_reject_at_0_1": 100 * miss_rates[false_alarm_rates <= 0.001].min(),
    }
    for name, weight in {"dcf08": 9.9, "dcf10": 999, "dcf_p01": 99, "dcf_p05": 19}.items():
        is_accepted = scores >= np.log(weight)
        expected[f"min_{name}"] = (miss_rates + weight * false_alarm_rates).min()
        expected[f"actual_{name}"] = (~is_accepted[is_target]).mean() + weight * is_accepted[~is_target].mean()
    assert {name: evaluation.metrics[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("skip_all", [False, True])
@pytest.mark.parametrize("speaker_count", [2, 30])
def test_build_summary_returns_strict_json(speaker_count, skip_all):
    trial_list, embeddings = make_random_trials(speaker_count, 100)
    evaluation = score_trials(
        DotProductModel(), trial_list, make_skipped_recordings(embeddings) if skip_all else embeddings
    )
    summary = json.loads(json.dumps(evaluation.build_summary(), allow_nan=False))
    assert summary["eer_low"] <= summary["eer"] <= summary["eer_high"]
    assert summary["min_cllr"] <= summary["cllr"] + 1e-9
    assert summary["det"]["false_reject"] == sorted(summary["det"]["false_reject"])


def test_score_trials_limits_impostor_templates_per_speaker_and_in_total():
    entries = [CorpusEntry(SOURCE, f"{index:03}.wav", str(index // 10)) for index in range(120)]
    embeddings = {index: SpeakerEmbedding(np.array([index // 10, 1.0]), QUALITY) for index in range(120)}
    enrollments, indices = [Enrollment(entry.id, (index,)) for index, entry in enumerate(entries)], np.arange(120)
    model = DotProductModel()
    score_trials(model, TrialList(entries, enrollments, indices, indices[::-1], np.zeros(120, bool)), embeddings)
    assert model.impostor_templates.matrix[:, 0].tolist() == np.arange(11).repeat(3).tolist()


@pytest.fixture
def evaluation_with_markup():
    trial_list, embeddings = make_random_trials(10, 50, id_template="=1+{}\t<b>")
    return score_trials(DotProductModel(), trial_list, embeddings | {2: SkippedRecording("<b>", "<u>")})


def test_render_html_report_escapes_user_text(evaluation_with_markup):
    html = report.render_html_report("<s>", {"<i>": evaluation_with_markup})
    assert not any(text in html for text in ("<b>", "<i>", "<u>", "<s>", "http", "nan"))
    assert all(f"&lt;{tag}&gt;" in html for tag in "bius")
    assert html.count('role="img"') == 2


def test_write_scores_writes_each_trial_and_escapes_formulas(evaluation_with_markup, tmp_path):
    evaluation, trial_list = evaluation_with_markup, evaluation_with_markup.trial_list
    report.write_scores(tmp_path / "scores.tsv", {"model": evaluation})

    rows = list(csv.DictReader((tmp_path / "scores.tsv").read_text().splitlines(), delimiter="\t"))
    assert [row["model"] for row in rows] == [f"'=1+{index}\t<b>" for index in trial_list.enrollment_indices]
    assert [row["probe"] for row in rows] == [f"'=1+{index}\t<b>" for index in trial_list.probe_indices]
    assert [row["label"] == "target" for row in rows] == trial_list.is_target.tolist()
    assert [float(row["score"] or "-inf") for row in rows] == pytest.approx(evaluation.scores, abs=1e-4)
    assert [row["decision"] == "accept" for row in rows] == evaluation.accepted.tolist()
    assert {row["decision"] for row in rows} == {"accept", "reject", "refused"}


@pytest.mark.parametrize("prefix", ["+", "-", "@", " ="])
def test_write_scores_escapes_each_formula_prefix(tmp_path, prefix):
    evaluation = score_trials(DotProductModel(), *make_random_trials(2, 5, id_template=prefix + "{}"))
    report.write_scores(tmp_path / "scores.tsv", {"model": evaluation})
    assert (tmp_path / "scores.tsv").read_text().splitlines()[1].startswith(f"'{prefix}")


def test_det_curve_has_false_accepts_on_x_axis():
    evaluation = score_trials(DotProductModel(), *make_random_trials(20, 500))
    det_curve = evaluation.build_summary()["det"]
    points = re.search(r'class="curve series-0" points="([^"]*)"', render_det_plot([evaluation]))[1].split()
    first_x, last_x = (float(point.split(",")[0]) for point in (points[0], points[-1]))
    assert (det_curve["false_accept"][0], det_curve["false_reject"][0]) == (100, 0)
    assert first_x > last_x
