"""Time and memory of training on a replicated corpus, in which each copy has distinct speaker ids.

python -m benchmarks.corpus_size MANIFEST [--times 1 10] [--recipe tiny] [--set KEY=VALUE]...
"""

import re
import resource
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from benchmarks.common import create_parser
from benchmarks.tables import print_table
from timbre import train_model
from timbre.corpus import read_corpus
from timbre.training.progress import ProgressReporter


class StageTimer(ProgressReporter):
    """Sums CPU time per stage, over its iterations."""

    def __init__(self):
        self.cpu_seconds, self._label, self._start_time = Counter(), "start", 0.0

    def start_stage(self, label, step_count):
        now = time.process_time()
        self.cpu_seconds[self._label] += now - self._start_time
        self._label, self._start_time = re.sub(r" \d+$", "", label), now


def measure_training(options, copy_count):
    start_time, timer = time.monotonic(), StageTimer()
    original_entries = read_corpus(options.manifest, require_speakers=True)
    entries = [
        replace(entry, id=f"{copy_index}/{entry.id}", speaker_id=f"{copy_index}/{entry.speaker_id}")
        for copy_index in range(copy_count)
        for entry in original_entries
    ]
    with tempfile.TemporaryDirectory() as directory:
        checkpoint_directory = Path(directory, "checkpoints")
        train_model(
            entries,
            Path(directory, "model"),
            options.recipe,
            overrides=options.set,
            progress=timer,
            checkpoint_directory=checkpoint_directory,
            thread_count=options.jobs,
        )
        checkpoint_bytes = sum(path.stat().st_size for path in checkpoint_directory.rglob("*.safetensors"))
    timer.start_stage("end", 0)
    return {
        "Recordings": len(entries),
        "CPU seconds": time.process_time(),
        "Wall-clock seconds": time.monotonic() - start_time,
        "Peak memory, MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,  # Linux reports kB
        "Checkpoints, MB": checkpoint_bytes // 2**20,
    } | {f"CPU seconds: {label}": seconds for label, seconds in timer.cpu_seconds.items()}


def run_benchmark():
    parser = create_parser(__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10], help="the numbers of copies")
    parser.add_argument("--recipe", default="tiny")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as executor:  # for separate memory peaks
        results = list(executor.map(partial(measure_training, options), options.times))
    names = dict.fromkeys(name for result in results for name in result)
    print_table(["Copies", *options.times], ([name, *(result.get(name, "") for result in results)] for name in names))


if __name__ == "__main__":
    run_benchmark()
