import json

import numpy as np
import pytest
import safetensors

from timbre.core.statistics import BaumWelchStatistics
from timbre.corpus import SkippedRecording
from timbre.training.data import checkpoints
from timbre.training.data.checkpoints import CheckpointStore, list_stage_checkpoints
from timbre.training.data.labeled_shards import ExampleLabels, LabeledStatistics


def test_cache_stage_computes_once_per_scope(tmp_path):
    store = CheckpointStore(tmp_path)
    assert store.cache_stage("stage", lambda: 1) == 1
    assert store.create_scope("model-f").cache_stage("stage", lambda: 2) == 2
    assert CheckpointStore(tmp_path).cache_stage("stage", lambda: 3) == 1


def test_cache_stage_ignores_other_format_version(tmp_path, monkeypatch):
    CheckpointStore(tmp_path).cache_stage("stage", lambda: 1)
    monkeypatch.setattr(checkpoints, "FORMAT_VERSION", checkpoints.FORMAT_VERSION + 1)
    assert list_stage_checkpoints(tmp_path) == []
    assert CheckpointStore(tmp_path).cache_stage("stage", lambda: 2) == 2


def test_cache_stage_stores_nothing_after_failure(tmp_path):
    with pytest.raises(ZeroDivisionError):
        CheckpointStore(tmp_path).cache_stage("stage", lambda: 1 / 0)
    assert list_stage_checkpoints(tmp_path) == []


def test_list_stage_checkpoints_excludes_shards(tmp_path):
    store = CheckpointStore(tmp_path)
    store.cache_shard("statistics", 0, lambda: 1)
    store.cache_stage("aligners", lambda: 1)
    assert list_stage_checkpoints(tmp_path) == [tmp_path / "v1/stages/aligners.safetensors"]


def test_cache_shard_round_trips_with_fixed_tags(tmp_path):
    labels = ExampleLabels(np.array([0]), np.array([1]), np.array([2]), np.array([True]))
    statistics = BaumWelchStatistics(np.ones((1, 2)), np.ones((1, 2, 3), np.float16))
    shard = LabeledStatistics(labels, (statistics,), (), (SkippedRecording("a.wav", "No speech."),))

    loaded = CheckpointStore(tmp_path).cache_shard("statistics", 0, lambda: shard)()

    assert repr(loaded) == repr(shard)
    with safetensors.safe_open(tmp_path / "v1/shards/statistics/0.safetensors", "numpy") as file:
        configuration = json.loads(file.metadata()["configuration"])
    assert configuration["type"] == "labeled-statistics"
    assert configuration["fields"]["statistics"][0]["type"] == "baum-welch-statistics"
