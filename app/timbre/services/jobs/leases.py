"""Job leases. Every write of a job calls `update_leased_job`, so a process that lost its lease changes nothing."""

import secrets
import time
from dataclasses import dataclass
from typing import Unpack

from timbre.db.database import Database
from timbre.db.repositories import jobs
from timbre.db.repositories.jobs import JobUpdate as JobUpdate
from timbre.db.repositories.jobs import Lease as Lease
from timbre.db.transactions import Transaction
from timbre.services.errors import Conflict

LEASE_SECONDS = 30.0


class LeaseLost(Conflict):
    def __init__(self) -> None:
        super().__init__("The job was cancelled, or its lease expired. Submit it again.")


def generate_lease(job_id: str) -> Lease:
    return Lease(job_id, secrets.token_hex(16))


def update_leased_job(transaction: Transaction, lease: Lease, **values: Unpack[JobUpdate]) -> None:
    """Set `values`, and block cancellation and lease acquisition until the transaction ends. Raise LeaseLost."""
    if not jobs.update_job(transaction, lease, **values):
        raise LeaseLost


@dataclass(frozen=True)
class LeaseService:
    database: Database

    def list_available_jobs(self) -> dict[str, str]:
        """Return the kind of each job that is queued or whose lease has expired, by job id, oldest first."""
        with self.database.open_connection() as transaction:
            return jobs.list_available_jobs(transaction)

    def acquire_lease(self, job_id: str) -> Lease | None:
        """Lease `job_id` for `LEASE_SECONDS`. Return None if the job has finished or another worker holds its lease."""
        lease = generate_lease(job_id)
        with self.database.begin_transaction() as transaction:
            return lease if jobs.acquire_lease(transaction, lease, LEASE_SECONDS) else None

    def renew_lease(self, lease: Lease) -> None:
        self.save_progress(lease, leased_until=time.time() + LEASE_SECONDS)

    def save_progress(self, lease: Lease, **values: Unpack[JobUpdate]) -> None:
        """Set `values` without waiting for a durable commit."""
        with self.database.begin_nondurable_transaction() as transaction:
            update_leased_job(transaction, lease, **values)

    def release_lease(self, lease: Lease, *, refund_attempt: bool = False) -> None:
        """Requeue the job, unless it has finished or another worker holds its lease."""
        with self.database.begin_transaction() as transaction:
            jobs.release_lease(transaction, lease, refund_attempt=refund_attempt)
