"""Evaluation of a long trial list, and startup time."""

import csv
import socket
import sys
import time
from dataclasses import replace
from itertools import cycle, product
from pathlib import Path
from statistics import median

from benchmarks.speed.server import get_peak_megabytes, run_server
from benchmarks.speed.timing import ResultRow, format_duration, measure_median_seconds, run_repeatedly
from tests.support.audio import get_example_path
from tests.support.service import TIMBRE_EXECUTABLE, ServerProcess
from timbre.bundles import load_model
from timbre.evaluation import embed_corpus, read_trial_list, score_trials
from timbre.resources import SHIPPED_BUNDLE

_ENROLLMENT_COUNT = _PROBE_COUNT = 1000
_SPEAKER_COUNT = 100


def measure_evaluation(context):
    model, path = load_model(), context.cache_directory / "trials.tsv"
    entries = [
        replace(context.sample_entries[0], id=f"{index}.wav", speaker_id=f"s{index % _SPEAKER_COUNT}")
        for index in range(_ENROLLMENT_COUNT + _PROBE_COUNT)
    ]
    results = dict(zip(range(len(entries)), cycle(embed_corpus(model, context.sample_entries))))
    with open(path, "w") as file:
        print("model\tprobe\tlabel", file=file)
        for reference, probe in product(entries[:_ENROLLMENT_COUNT], entries[_ENROLLMENT_COUNT:]):
            label = "target" if reference.speaker_id == probe.speaker_id else "nontarget"
            print(reference.id, probe.id, label, sep="\t", file=file)

    def read_rows():
        with open(path, newline="") as file:
            return [tuple(row) for row in csv.reader(file, delimiter="\t")]

    read_seconds = measure_median_seconds(3, read_rows)
    seconds = measure_median_seconds(3, lambda: score_trials(model, read_trial_list(path, entries), results).metrics)
    operation = f"`evaluate`, {_ENROLLMENT_COUNT * _PROBE_COUNT:,} trials"
    baseline = f"`csv.reader`: {format_duration(read_seconds)}"
    yield ResultRow(operation, format_duration(seconds), baseline, seconds / read_seconds, max_ratio=10)


def measure_startup(context):
    import_seconds = run_repeatedly(sys.executable, "-c", "import fastapi, scipy, sqlalchemy", repeat_count=5).seconds

    def build_row(operation, seconds, peak_megabytes):
        baseline, ratio = f"library imports: {format_duration(import_seconds)}", seconds / import_seconds
        return ResultRow(
            operation, format_duration(seconds), baseline, ratio, max_ratio=3, peak_megabytes=peak_megabytes
        )

    with run_server(context, SHIPPED_BUNDLE) as server:
        server.stop_process()
        restarts = [_measure_restart(server.settings) for _ in range(5)]
    yield build_row("`serve` until ready", *map(median, zip(*restarts, strict=True)))
    paths = get_example_path("cori"), get_example_path("cori", "sample-1")
    result = run_repeatedly(TIMBRE_EXECUTABLE, "compare", *paths, repeat_count=5, allowed_statuses=(0, 1))
    yield build_row("`compare`, cold start", result.seconds, result.peak_megabytes)


def _measure_restart(settings):
    """Return the seconds until /readyz responds, and the peak memory in megabytes."""
    start_time = time.perf_counter()
    server = ServerProcess(settings, Path(settings["data_dir"], "log"))
    try:
        while not (urls := [record["url"] for record in server.read_log_records() if "url" in record]):
            assert server.process.poll() is None, server.log_path.read_text()
            time.sleep(0.005)
        with socket.create_connection(("127.0.0.1", int(urls[0].rpartition(":")[2]))) as connection:
            connection.sendall(b"GET /readyz HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert connection.recv(100).startswith(b"HTTP/1.1 200")
        return time.perf_counter() - start_time, get_peak_megabytes(server)
    finally:
        server.stop_process()
