"""The `timbre_jobs` gauge."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import get_args, override

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from timbre.db.database import Database
from timbre.db.errors import DatabaseUnavailable
from timbre.db.repositories.jobs import JobStatus, count_jobs_by_status


@dataclass(frozen=True, eq=False)
class JobCountCollector(Collector):
    database: Database

    @override
    def collect(self) -> Iterator[GaugeMetricFamily]:
        with suppress(DatabaseUnavailable):  # the other metrics must remain available during an outage
            with self.database.open_connection() as transaction:
                job_counts = count_jobs_by_status(transaction)
            gauge = GaugeMetricFamily("timbre_jobs", "Jobs", labels=["status"])
            for status in get_args(JobStatus):
                gauge.add_metric([status], job_counts.get(status, 0))
            yield gauge
