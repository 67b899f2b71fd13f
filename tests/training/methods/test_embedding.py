from dataclasses import replace

import numpy as np
import pytest

from tests.support.audio import encode_with_soundfile
from tests.support.onnx_networks import build_onnx_model, load_network
from tests.training.progress import RecordingReporter
from timbre import train_model
from timbre.corpus import FileSource, read_corpus
from timbre.engine.methods.ivector import IvectorExtractor
from timbre.engine.methods.onnx import OnnxExtractor
from timbre.engine.scoring.ambiguity import AmbiguityMeasure
from timbre.training.progress import NoticeKind

ADAPTATION_OVERRIDES = ["augment.copies=0", "calibration.recordings=20"]


@pytest.fixture(scope="module")
def entries(corpus):
    """Eight speakers with three recordings each."""
    return read_corpus(corpus)[:48:2]


def test_training_warns_when_wideband_backend_is_omitted(entries, tmp_path):
    progress = RecordingReporter()
    bundle = train_model(entries, tmp_path, "tiny", overrides=["backend.wideband=true"], progress=progress)
    assert bundle.model.method.wideband_fusion is None
    assert "(backend.wideband): it requires 50 speakers" in progress.join_messages(NoticeKind.WARNING)


def test_adaptation_keeps_wideband_backend_on_small_wideband_corpus(entries, bundle, tmp_path):
    method = train_model(entries, tmp_path, overrides=ADAPTATION_OVERRIDES, base_bundle=bundle).model.method
    base_mean = bundle.model.method.wideband_fusion.backends[0].projection.mean
    assert not np.allclose(method.wideband_fusion.backends[0].projection.mean, base_mean)


def test_adaptation_warns_when_telephone_corpus_removes_wideband_backend(entries, bundle, tmp_path):
    telephone_entries = []
    for index, entry in enumerate(entries):
        path = tmp_path / f"{index}.wav"
        path.write_bytes(encode_with_soundfile(entry.load_waveform().channels[0], 8000))
        telephone_entries.append(replace(entry, source=FileSource(path)))
    progress = RecordingReporter()

    adapted_bundle = train_model(
        telephone_entries, tmp_path / "bundle", overrides=ADAPTATION_OVERRIDES, base_bundle=bundle, progress=progress
    )

    assert adapted_bundle.model.method.wideband_fusion is None
    assert "with wideband audio; found 0" in progress.join_messages(NoticeKind.WARNING)


def test_network_is_fused_and_adapted_with_ivectors(entries, tmp_path):
    (tmp_path / "network.onnx").write_bytes(bytes(load_network(build_onnx_model()).content))
    overrides = [f"network={tmp_path / 'network.onnx'}", "neural.weight=3", "calibration.channels=6"]

    base_bundle = train_model(entries, tmp_path / "base", "tiny", overrides=overrides)
    bundle = train_model(entries, tmp_path / "adapted", overrides=["seed=1"], base_bundle=base_bundle)

    assert [type(extractor) for extractor in bundle.model.method.extractors] == [IvectorExtractor, OnnxExtractor]
    assert bundle.model.method.fusion.weights == (1.0, 3.0)
    assert isinstance(bundle.model.calibration.quality_measures.shared_measures[-1], AmbiguityMeasure)
    for base_backend, backend in zip(
        *(each.model.method.fusion.backends for each in (base_bundle, bundle)), strict=True
    ):
        assert not np.allclose(backend.projection.mean, base_backend.projection.mean)
    assert base_bundle.description["recipe"]["network"] == ""
