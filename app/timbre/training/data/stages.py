"""Execution of training stages: checkpoints, progress, seeding and threads."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from timbre.corpus import SkippedRecording
from timbre.training.data.checkpoints import CheckpointStore
from timbre.training.progress import Notice, NoticeKind, ProgressReporter


@dataclass(frozen=True)
class StageName:
    id: str  # names the checkpoint files, so it is part of the checkpoint format
    label: str  # shown to the operator

    def add_index(self, index: int, count: int) -> StageName:
        """Return the name of item `index` among `count` items. The label of a single item has no number."""
        return StageName(f"{self.id}-{index}", f"{self.label} {index + 1}" if count > 1 else self.label)


@dataclass(frozen=True)
class StageRunner:
    checkpoints: CheckpointStore
    progress: ProgressReporter
    seed: int
    thread_count: int

    def run_stage[T](self, stage_id: str, compute: Callable[[], T]) -> T:
        """Return the result of `compute`, from its checkpoint if an interrupted run completed the stage."""
        return self.checkpoints.cache_stage(stage_id, compute)

    def run_tasks[T, U](self, label: str, function: Callable[[T], U], items: Sequence[T]) -> Iterator[U]:
        """Map `function` over `items` on threads, in order. Buffering is bounded, since a result can be a gigabyte."""
        self.progress.start_stage(label, len(items))
        executor = ThreadPoolExecutor(self.thread_count)
        try:
            for result in executor.map(function, items, buffersize=self.thread_count):
                self.progress.advance_stage()
                yield result
                del result
        finally:
            executor.shutdown(cancel_futures=True)

    def create_scope(self, name: StageName) -> StageRunner:
        """Return a runner whose checkpoints and labels are prefixed with `name`, to repeat stages on other data."""
        progress = _PrefixedReporter(self.progress, name.label)
        return replace(self, checkpoints=self.checkpoints.create_scope(name.id), progress=progress)

    def create_rng(self) -> np.random.Generator:
        """Return a freshly seeded generator, so that a resumed run draws the same values as an uninterrupted one."""
        return np.random.default_rng(self.seed)

    def clamp_size(self, recipe_key: str, requested_size: int, max_size: int) -> int:
        """Return `requested_size` limited to `max_size` (at least 1), and report a reduction."""
        max_size = max(max_size, 1)
        if requested_size > max_size:
            message = f"{recipe_key} is reduced from {requested_size} to {max_size}, the maximum for this corpus."
            self.progress.report_notice(Notice(NoticeKind.REDUCED_SIZE, message))
        return min(requested_size, max_size)

    def report_skipped_recordings(self, skipped_recordings: Iterable[SkippedRecording]) -> None:
        for skipped_recording in skipped_recordings:
            self.progress.report_notice(Notice.from_skipped_recording(skipped_recording))


@dataclass(frozen=True)
class _PrefixedReporter(ProgressReporter):
    parent: ProgressReporter
    prefix: str

    @override
    def start_stage(self, label: str, step_count: int) -> None:
        self.parent.start_stage(f"{self.prefix}, {label}", step_count)

    @override
    def advance_stage(self) -> None:
        self.parent.advance_stage()

    @override
    def report_objective(self, curve_name: str, iteration: int, value: float) -> None:
        self.parent.report_objective(f"{self.prefix}, {curve_name}", iteration, value)

    @override
    def report_notice(self, notice: Notice) -> None:
        self.parent.report_notice(notice)
