"""The progress, curves and notices that a running job publishes through the API."""

import math
import time
from contextlib import suppress
from typing import Any

from timbre.services.errors import DatabaseUnavailable
from timbre.services.jobs.leases import JobUpdate, Lease, LeaseService
from timbre.services.jobs.queue import Job

_SAVE_INTERVAL_SECONDS = 0.5
_MAX_NOTICE_COUNT = 100
_MAX_SKIP_NOTICE_COUNT = 50  # lower, so that skipped recordings leave capacity for other notices
_MAX_NOTICE_LENGTH = 500
_MAX_CURVE_POINT_COUNT = 400


class JobReport:
    """Continues the report that an interrupted attempt saved. Saving raises LeaseLost, which aborts the job."""

    def __init__(self, leases: LeaseService, lease: Lease, job: Job) -> None:
        self._leases, self._lease = leases, lease
        self.stage = job.stage
        self._progress, self._stage_progress = job.progress, 0.0
        self._saved_at = -math.inf
        self._curves: dict[str, list[tuple[int, float]]] = {
            curve["name"]: list(zip(curve["iterations"], curve["values"], strict=True))
            for curve in job.report.get("curves", [])
        }
        self._notices: list[str] = list(job.report.get("notices", []))
        self._omitted_notice_count: int = job.report.get("notices_omitted", 0)
        self._omitted_notice_hashes: set[int] = set()
        self.checkpoint_names: list[str] = list(job.report.get("checkpoints", []))
        self.evaluation: dict[str, object] | None = job.report.get("evaluation")
        self.reenrollment_count: int | None = None

    def update_progress(self, stage: str, progress: float, stage_progress: float) -> None:
        """`progress` never decreases. A new stage is saved immediately, and other updates at a limited rate."""
        is_new_stage = stage != self.stage
        self.stage, self._progress, self._stage_progress = stage, max(self._progress, progress), stage_progress
        if is_new_stage or time.monotonic() - self._saved_at >= _SAVE_INTERVAL_SECONDS:
            with suppress(DatabaseUnavailable):  # a brief outage must not abort the job
                self._leases.save_progress(self._lease, **self.build_job_update())
            self._saved_at = time.monotonic()

    def add_curve_point(self, curve_name: str, iteration: int, value: float) -> None:
        """Discard points from `iteration` on, which belong to an interrupted attempt."""
        points = [point for point in self._curves.get(curve_name, []) if point[0] < iteration]
        points = points[:: 1 + len(points) // _MAX_CURVE_POINT_COUNT]
        if math.isfinite(value):
            points.append((int(iteration), float(value)))
        self._curves[curve_name] = points

    def add_notice(self, message: str, *, is_skipped_recording: bool = False) -> None:
        message = message[:_MAX_NOTICE_LENGTH].encode(errors="replace").decode()
        if message in self._notices:
            return
        if len(self._notices) < (_MAX_SKIP_NOTICE_COUNT if is_skipped_recording else _MAX_NOTICE_COUNT):
            self._notices.append(message)
        else:
            self._omitted_notice_hashes.add(hash(message))
            self._omitted_notice_count = max(self._omitted_notice_count, len(self._omitted_notice_hashes))

    def build_job_update(self) -> JobUpdate:
        return {
            "stage": self.stage,
            "report": self.to_json(),
            "progress": round(self._progress, 4),
            "stage_progress": round(self._stage_progress, 4),
        }

    def to_json(self) -> dict[str, Any]:
        """The keys are stored with the job, and returned by the API."""
        curves = [
            {"name": name, "iterations": [point[0] for point in points], "values": [point[1] for point in points]}
            for name, points in self._curves.items()
        ]
        document = {
            "curves": curves,
            "notices": self._notices,
            "checkpoints": self.checkpoint_names,
            "notices_omitted": self._omitted_notice_count or None,
            "evaluation": self.evaluation,
            "speakers_to_reenroll": self.reenrollment_count,
        }
        return {key: value for key, value in document.items() if value is not None}
