"""Runs an `activate` job."""

from collections.abc import Callable
from dataclasses import dataclass

from timbre.bundles import Bundle
from timbre.services.jobs.leases import Lease
from timbre.services.models.model_registry import ModelRegistry
from timbre.services.models.speaker_loss import ConfirmationRequired
from timbre.services.models.template_migration import TemplateMigration
from timbre.worker.attempt import JobAttempt

_STAGE = "rebuilding voices"  # a value of the API's `stage` field
_MAX_PROGRESS = 0.99  # until the activation commits


@dataclass(frozen=True)
class ActivationHandler:
    create_migration: Callable[[Lease, Bundle], TemplateMigration]
    model_registry: ModelRegistry

    def run_attempt(self, attempt: JobAttempt) -> None:
        def report_progress(completed_count: int, total_count: int) -> None:
            fraction = completed_count / total_count
            attempt.report.update_progress(_STAGE, _MAX_PROGRESS * fraction, fraction)

        attempt.report.update_progress(_STAGE, 0, 0)
        assert attempt.job.model is not None
        bundle = self.model_registry.get_bundle(attempt.job.model)
        try:
            self.create_migration(attempt.lease, bundle).migrate_templates(report_progress)
        except ConfirmationRequired as error:
            attempt.report.reenrollment_count = error.speaker_count
            raise
