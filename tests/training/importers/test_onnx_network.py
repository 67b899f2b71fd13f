import huggingface_hub
import onnx
import pytest

from tests.support.onnx_networks import POOLING_GRAPH, build_onnx_model, write_onnx_model
from timbre.errors import InvalidRecipe
from timbre.training.importers.onnx_network import load_onnx_network


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": "float[B, N] feature", "body": "out = Abs(feature)"}, "one float input"),
        ({"inputs": "float[B, T, 80] feature, float[B] lengths"}, "one float input"),
        ({"inputs": "float[B, 200, 80] feature"}, "any number of frames"),
        ({"body": "out = Flatten(feature)"}, "one finite vector"),
        ({"body": POOLING_GRAPH.replace("Abs", "Log")}, "one finite vector"),
        ({"body": POOLING_GRAPH.replace("Abs", "custom.Abs")}, "custom.Abs is not standard"),
    ],
)
def test_load_onnx_network_rejects_incompatible_graph(tmp_path, options, message):
    with pytest.raises(InvalidRecipe, match=message):
        load_onnx_network(write_onnx_model(tmp_path / "other.onnx", build_onnx_model(**options)), None)


@pytest.mark.parametrize("use_constant_node", [False, True])
def test_load_onnx_network_rejects_external_weights(tmp_path, monkeypatch, use_constant_node):
    monkeypatch.chdir(tmp_path)
    model = build_onnx_model()
    if use_constant_node:
        model.graph.node.insert(
            0, onnx.helper.make_node("Constant", [], ["weights"], value=model.graph.initializer.pop())
        )
    onnx.save(model, "split.onnx", save_as_external_data=True, location="weights.bin", convert_attribute=True)
    with pytest.raises(InvalidRecipe, match="another file"):
        load_onnx_network("split.onnx", None)


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1\n"])
def test_load_onnx_network_rejects_non_onnx_file(tmp_path, content):
    (tmp_path / "invalid.onnx").write_bytes(content)
    with pytest.raises(InvalidRecipe, match="cannot be loaded as ONNX"):
        load_onnx_network(str(tmp_path / "invalid.onnx"), None)


def test_load_onnx_network_downloads_only_hub_references(tmp_path, monkeypatch):
    def download_snapshot(repository, allow_patterns):
        if repository != "owner/speakers":
            raise huggingface_hub.errors.LocalEntryNotFoundError("no connection")
        return tmp_path

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download_snapshot)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda repository, file: tmp_path / file)
    write_onnx_model(tmp_path / "a.onnx")
    assert load_onnx_network("owner/speakers", None).content.tobytes() == build_onnx_model().SerializeToString()
    write_onnx_model(tmp_path / "b.onnx", build_onnx_model(input_name="feats"))
    assert b"feats" in load_onnx_network("owner/speakers:b.onnx", None).content.tobytes()
    for source, message in [
        ("owner/speakers", r"contains a\.onnx, b\.onnx"),
        ("owner/other", "could not be downloaded.*no connection"),
        ("models/missing.onnx", "there is no file"),
    ]:
        with pytest.raises(InvalidRecipe, match=message):
            load_onnx_network(source, None)
