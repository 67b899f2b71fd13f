"""Adapts training's progress events to a job's report."""

from collections.abc import Callable
from typing import override

from timbre.training.progress import Notice, NoticeKind, ProgressReporter
from timbre.worker.reporting import JobReport

_HALF_PROGRESS_STEP_COUNT = 300  # a stage of this many steps covers half of the remaining range
_MAX_STAGE_FRACTION = 0.6


class JobProgressReporter(ProgressReporter):
    """The number of stages is unknown, so each covers a fraction of the remaining range that grows with its steps."""

    def __init__(
        self,
        report: JobReport,
        min_progress: float,
        max_progress: float,
        on_stage_start: Callable[[], None] = lambda: None,
    ) -> None:
        self._report, self._max_progress, self._on_stage_start = report, max_progress, on_stage_start
        self._stage_start = self._stage_end = min_progress
        self._completed_step_count, self._step_count = 0, 1

    @override
    def start_stage(self, label: str, step_count: int) -> None:
        self._on_stage_start()
        fraction = min(step_count / (step_count + _HALF_PROGRESS_STEP_COUNT), _MAX_STAGE_FRACTION)
        self._stage_start = self._stage_end
        self._stage_end += fraction * (self._max_progress - self._stage_end)
        self._completed_step_count, self._step_count = 0, max(step_count, 1)
        self._report.update_progress(label, self._stage_start, 0)

    @override
    def advance_stage(self) -> None:
        self._completed_step_count += 1
        stage_progress = min(self._completed_step_count / self._step_count, 1)
        progress = self._stage_start + stage_progress * (self._stage_end - self._stage_start)
        self._report.update_progress(self._report.stage, progress, stage_progress)

    @override
    def report_objective(self, curve_name: str, iteration: int, value: float) -> None:
        self._report.add_curve_point(curve_name, iteration, value)

    @override
    def report_notice(self, notice: Notice) -> None:
        self._report.add_notice(notice.message, is_skipped_recording=notice.kind is NoticeKind.SKIPPED_RECORDING)
