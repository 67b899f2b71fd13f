"""Runs on a real scheduler with two worker processes."""

import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from timbre import train_model
from timbre.corpus import FileSource, read_corpus
from timbre.errors import InvalidCorpus, TimbreError
from timbre.training.data.checkpoints import CheckpointStore
from timbre.training.data.stages import StageName, StageRunner
from timbre.training.progress import ProgressReporter
from timbre.training.recipes.loading import load_recipe

distributed = pytest.importorskip("distributed")

from timbre.training.data.cluster import connect_cluster  # noqa: E402

STAGE_NAME = StageName("stage", "stage")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The scheduler's address and the worker processes."""
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(n_workers=0, **options) as scheduler:
        address = scheduler.scheduler_address
        command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--nthreads=1", "--no-nanny"]
        command += ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        workers = [subprocess.Popen(command, cwd=tmp_path_factory.mktemp("dask")) for _ in range(2)]
        try:
            scheduler.wait_for_workers(2, 120)
            yield address, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@contextmanager
def open_shards(address, values, corpus_paths=(), progress=None):
    progress = progress or ProgressReporter()
    with connect_cluster(address, corpus_paths, progress) as connection:
        yield connection.create_shards(values, StageRunner(CheckpointStore(Path("unused")), progress, 0, 1))


def test_shards_remain_on_their_worker_and_keep_their_order(cluster):
    address, workers = cluster

    def create_shard(number):
        return os.getpid(), np.full(1000, number)

    def add_offset(shard, offsets):
        assert shard[0] == os.getpid()
        return shard[1] + offsets[:1000]

    with open_shards(address, range(100)) as inputs:
        shards = inputs.map_shards(STAGE_NAME, create_shard)
        assert set(shards.iterate_results("pids", lambda shard: shard[0])) == {worker.pid for worker in workers}
        assert list(shards.iterate_results("order", lambda shard: shard[1][0])) == list(range(100))
        odd_shards = shards.filter_shards(lambda shard: shard[1][0] % 2)
        np.testing.assert_array_equal(odd_shards.sum_results("sum", add_offset, np.ones(10**6)), 50**2 + 50)


def test_map_shards_propagates_worker_error(cluster):
    def raise_error(_):
        raise InvalidCorpus("No speech.")

    with pytest.raises(InvalidCorpus, match="No speech"), open_shards(cluster[0], [1]) as shards:
        shards.map_shards(STAGE_NAME, raise_error)


def test_map_shards_rejects_worker_without_corpus_access(cluster, tmp_path):
    with pytest.raises(TimbreError, match="same path"), open_shards(cluster[0], [1], [tmp_path / "a.wav"]) as shards:
        shards.map_shards(STAGE_NAME, abs)


def test_train_model_matches_local_result_after_worker_crash(cluster, corpus, tmp_path, monkeypatch):
    address, workers = cluster
    monkeypatch.chdir(corpus)  # the workers have another working directory
    entries = [replace(entry, source=FileSource(entry.path.relative_to(corpus))) for entry in read_corpus(corpus)[:96]]
    recipe = load_recipe("tiny", ["calibration.recordings=20", "calibration.speakers=4", "augment.copies=1"])

    class CrashInjector(ProgressReporter):
        def report_objective(self, curve_name, iteration, value):
            if "bound" in curve_name:
                workers[0].kill()

    expected = train_model(entries, tmp_path / "local", recipe, thread_count=1)
    actual = train_model(
        entries, tmp_path / "remote", recipe, thread_count=1, cluster_address=address, progress=CrashInjector()
    )

    assert workers[0].poll() is not None
    assert actual.id == expected.id


def test_map_shards_times_out_after_all_workers_crash(cluster, monkeypatch):
    address, workers = cluster
    monkeypatch.setattr("timbre.training.data.cluster._WORKER_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr("timbre.training.data.cluster._POLL_INTERVAL_SECONDS", 0.2)

    class CrashInjector(ProgressReporter):
        def start_stage(self, label, step_count):
            for worker in workers:
                worker.kill()

    with (
        pytest.raises(TimbreError, match="no worker"),
        open_shards(address, [1, 2], progress=CrashInjector()) as shards,
    ):
        shards.map_shards(STAGE_NAME, abs)
