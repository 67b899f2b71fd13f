"""Progress, objective curves and notices of a training run."""

import sys
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Never, override

from tqdm import tqdm

from timbre.corpus import SkippedRecording


class NoticeKind(StrEnum):
    SKIPPED_RECORDING = auto()
    REDUCED_SIZE = auto()
    WARNING = auto()


@dataclass(frozen=True)
class Notice:
    """A message for the operator. Code branches on `kind`, never on `message`."""

    kind: NoticeKind
    message: str

    @classmethod
    def from_skipped_recording(cls, skipped_recording: SkippedRecording) -> Notice:
        return cls(NoticeKind.SKIPPED_RECORDING, skipped_recording.message)


class ProgressReporter:
    """Receives training events; this base class discards them. An exception raised by any method aborts training."""

    def start_stage(self, label: str, step_count: int) -> None:
        """Begin a stage of `step_count` steps."""

    def advance_stage(self) -> None:
        """Count one completed step of the current stage."""

    def report_objective(self, curve_name: str, iteration: int, value: float) -> None:
        """Record the value of the objective that an iterative stage maximizes."""

    def report_notice(self, notice: Notice) -> None:
        """Deliver `notice` to the operator."""

    def report_warning(self, message: str) -> None:
        self.report_notice(Notice(NoticeKind.WARNING, message))


class TerminalReporter(ProgressReporter):
    """Writes progress bars and messages to standard error."""

    def __init__(self) -> None:
        self._progress_bar: tqdm[Never] | None = None

    @override
    def start_stage(self, label: str, step_count: int) -> None:
        self.close()
        self._progress_bar = tqdm(desc=label, total=step_count, unit="step", leave=False, disable=None)

    @override
    def advance_stage(self) -> None:
        if self._progress_bar is not None:
            self._progress_bar.update()

    @override
    def report_objective(self, curve_name: str, iteration: int, value: float) -> None:
        tqdm.write(f"{curve_name}, iteration {iteration}: {value:.4f}", file=sys.stderr)

    @override
    def report_notice(self, notice: Notice) -> None:
        tqdm.write(notice.message, file=sys.stderr)

    def close(self) -> None:
        if self._progress_bar is not None:
            self._progress_bar.close()
