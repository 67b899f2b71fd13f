from types import SimpleNamespace

from timbre.corpus import SkippedRecording
from timbre.training.progress import Notice
from timbre.worker.reporting import JobReport
from timbre.worker.training_progress import JobProgressReporter


def create_report(stored_report):
    return JobReport(leases=None, lease=None, job=SimpleNamespace(stage="waiting", progress=0, report=stored_report))


def test_report_limits_skipped_recordings_by_notice_kind():
    report = create_report({})
    progress = JobProgressReporter(report, 0, 1)

    for index in range(60):
        progress.report_notice(Notice.from_skipped_recording(SkippedRecording(f"{index}.wav", "No speech.")))
    progress.report_warning("Skipped.csv is used as the manifest.")

    document = report.to_json()
    assert (len(document["notices"]), document["notices_omitted"]) == (51, 10)
    assert document["notices"][-1] == "Skipped.csv is used as the manifest."


def test_report_keeps_stored_json_format():
    curves = [{"name": "T bound", "iterations": [1, 2], "values": [-2.0, -1.0]}]
    stored_report = {"curves": curves, "notices": ["a"], "checkpoints": ["b"], "notices_omitted": 3}

    assert create_report(stored_report).to_json() == stored_report
    assert create_report({}).to_json() == {"curves": [], "notices": [], "checkpoints": []}
