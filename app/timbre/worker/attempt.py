from dataclasses import dataclass
from pathlib import Path

from timbre.services.jobs.leases import Lease
from timbre.services.jobs.queue import Job
from timbre.worker.reporting import JobReport


@dataclass(frozen=True)
class JobAttempt:
    """One execution of a job under one lease: the argument of every handler."""

    job: Job
    lease: Lease
    report: JobReport
    scratch_directory: Path
