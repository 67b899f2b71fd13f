"""Timers, and the rows of the result table."""

import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

HEADER = ("Operation", "Timbre", "Baseline", "Ratio", "Target", "Met", "Peak MB")


@dataclass(frozen=True)
class ResultRow:
    operation: str
    measurement: str
    baseline: str = ""
    ratio: float | None = None
    min_ratio: float | None = None
    max_ratio: float | None = None
    peak_megabytes: float | None = None

    def format_cells(self):
        target = outcome = ""
        if self.min_ratio:
            target, outcome = f"≥ {self.min_ratio:.3g}", "yes" if self.ratio >= self.min_ratio else "no"
        elif self.max_ratio:
            target, outcome = f"≤ {self.max_ratio:.3g}", "yes" if self.ratio <= self.max_ratio else "no"
        ratio = "" if self.ratio is None else float(self.ratio)
        peak_megabytes = round(self.peak_megabytes) if self.peak_megabytes else ""
        return self.operation, self.measurement, self.baseline, ratio, target, outcome, peak_megabytes


@dataclass(frozen=True)
class CommandResult:
    output: str
    seconds: float
    peak_megabytes: float  # of its largest process


def run_command(*command, allowed_statuses=(0,)):
    with tempfile.NamedTemporaryFile("r") as report_file:
        launcher = [sys.executable, Path(__file__).with_name("launcher.py"), report_file.name]
        process = subprocess.run([*launcher, *map(str, command)], capture_output=True, text=True)
        if process.returncode not in allowed_statuses:
            raise RuntimeError(f"{command} failed:\n{process.stderr[-2000:]}")
        return CommandResult(process.stdout, *map(float, report_file.read().split()))


def run_repeatedly(*command, repeat_count=3, **options):
    """Return the result with the median duration."""
    results = [run_command(*command, **options) for _ in range(repeat_count)]
    return sorted(results, key=lambda result: result.seconds)[repeat_count // 2]


def measure_seconds(function, *arguments, clock=time.perf_counter):
    start_time = clock()
    function(*arguments)
    return clock() - start_time


def measure_median_seconds(repeat_count, function, *arguments, **options):
    return median(measure_seconds(function, *arguments, **options) for _ in range(repeat_count))


def measure_min_seconds(repeat_count, function, *arguments):
    return min(measure_seconds(function, *arguments) for _ in range(repeat_count))


def format_duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"
