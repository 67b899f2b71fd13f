"""The process of one job. The supervisor starts it as `python -m timbre.cli.job_process JOB_ID LEASE_TOKEN`."""

import os
import select
import sys
import threading
from contextlib import suppress
from pathlib import Path

_NICENESS = 10
_HEARTBEAT_TIMEOUT_SECONDS = 20  # shorter than a lease, so that this process exits before another can acquire its job


def run_job_process(job_id: str, lease_token: str) -> None:
    os.nice(_NICENESS)  # before NumPy starts its threads, which inherit it
    with suppress(OSError):  # the Linux OOM killer should select this process, not the service
        Path("/proc/self/oom_score_adj").write_text("1000")
    threading.Thread(target=_exit_on_missed_heartbeat, daemon=True).start()

    from timbre.logs import configure_logging
    from timbre.services.container import create_services
    from timbre.services.jobs.leases import Lease
    from timbre.settings import load_settings
    from timbre.worker.job_runner import run_attempt

    configure_logging()
    run_attempt(create_services(load_settings()), Lease(job_id, lease_token))


def _exit_on_missed_heartbeat() -> None:
    """The supervisor writes one byte after each lease renewal. The pipe closes if the supervisor exits."""
    descriptor = sys.stdin.fileno()
    while select.select([descriptor], [], [], _HEARTBEAT_TIMEOUT_SECONDS)[0] and os.read(descriptor, 4096):
        pass
    os._exit(1)


if __name__ == "__main__":
    run_job_process(*sys.argv[1:])
