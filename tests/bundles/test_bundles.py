import hashlib
import io
import json
import shutil
import tracemalloc
import zipfile
from dataclasses import replace

import pytest

from tests.support.audio import load_samples
from timbre.bundles import archive, load_bundle, load_detector, pack_bundle, save_bundle, save_detector, unpack_bundle
from timbre.bundles.components import MODEL_CODEC
from timbre.bundles.validation import validate_model
from timbre.core.waveform import Waveform
from timbre.engine.codecs import encode_embedding
from timbre.engine.frontend.quality_checks import QualityLimits
from timbre.errors import InvalidBundle, InvalidRequest, NotEnoughSpeech
from timbre.resources import SHIPPED_BUNDLE


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(SHIPPED_BUNDLE, tmp_path / "my-model")


def edit_description(directory, edit):
    description = json.loads((directory / "bundle.json").read_text())
    edit(description)
    (directory / "bundle.json").write_text(json.dumps(description))


def edit_tensor_file(directory, edit):
    path = directory / "model.safetensors"
    path.write_bytes(edit(path.read_bytes()))


def update_bundle_id(directory):
    content = (directory / "model.safetensors").read_bytes()

    def update_id(description):
        configuration = json.dumps(description["model"], sort_keys=True).encode()
        description["id"] = hashlib.sha256(configuration + content).hexdigest()[:16]

    edit_description(directory, update_id)


def create_archive(contents, compression=zipfile.ZIP_DEFLATED):
    """Return a zip of placeholder bundle files, updated by `contents`."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as zip_file:
        for name, content in ({"model.safetensors": "", "bundle.json": "{}", "README.md": ""} | contents).items():
            zip_file.writestr(name, content)
    return buffer.getvalue()


def test_shipped_bundle_is_smaller_than_60_mb():
    assert sum(path.stat().st_size for path in SHIPPED_BUNDLE.iterdir()) < 60e6


def test_save_bundle_preserves_embeddings_and_id_ignores_metadata(model, tmp_path):
    first = save_bundle(tmp_path / "copy", model, {}, "")
    second = save_bundle(tmp_path / "copy", first.model, {"note": "changed", "id": "ignored"}, "# Model card\n")
    waveform = Waveform((load_samples("john", "sample-1"),))
    assert load_bundle(tmp_path / "copy").description == {"format_version": 2, "id": first.id, "note": "changed"}
    assert second.model.id == first.id
    assert encode_embedding(second.model.extract_embedding(waveform)) == encode_embedding(
        model.extract_embedding(waveform)
    )


def test_stored_constant_changes_bundle_id_and_behavior(model, tmp_path):
    strict = save_bundle(
        tmp_path / "strict", replace(model, quality_limits=QualityLimits(min_speech_seconds=30)), {}, ""
    )
    assert strict.id != save_bundle(tmp_path / "default", model, {}, "").id
    with pytest.raises(NotEnoughSpeech, match="30 s is needed"):
        strict.model.extract_embedding(Waveform((load_samples("john", "sample-1"),)))


def test_save_detector_preserves_configuration_and_tensors(tmp_path):
    detector = replace(load_detector(), min_logit=-0.5)
    save_detector(tmp_path, detector)
    (configuration, tensors), (expected_configuration, expected_tensors) = map(
        MODEL_CODEC.encode_value, (load_detector(tmp_path), detector)
    )
    assert configuration == expected_configuration
    assert all((tensors[name] == expected).all() for name, expected in expected_tensors.items())


def test_loaded_tensors_are_read_only(model):
    _, tensors = MODEL_CODEC.encode_value(model)
    assert tensors
    assert not any(tensor.flags.writeable for tensor in tensors.values())


@pytest.mark.parametrize(
    "corrupt_bundle",
    [
        lambda directory: (directory / "model.safetensors").unlink(),
        lambda directory: edit_tensor_file(directory, lambda content: content[:-4]),
        lambda directory: edit_tensor_file(directory, lambda content: content[:-4] + b"\1\2\3\4"),
        lambda directory: (directory / "bundle.json").write_text("{"),
        lambda directory: (directory / "bundle.json").write_text("[]"),
        lambda directory: (directory / "bundle.json").write_text("[" * 500_000),
        lambda directory: edit_description(
            directory, lambda description: description["model"]["fields"].pop("calibration")
        ),
        lambda directory: edit_description(directory, lambda description: description.pop("id")),
    ],
)
def test_load_bundle_reports_path_of_corrupt_bundle(directory, corrupt_bundle):
    corrupt_bundle(directory)
    with pytest.raises(InvalidBundle, match="my-model is damaged"):
        load_bundle(directory)


@pytest.mark.parametrize(
    ("edit_model", "message"),
    [
        (lambda node: node["fields"].pop("calibration"), "missing or unknown fields.*calibration"),
        (lambda node: node["fields"].update(id="forged"), "missing or unknown fields.*id"),
        (lambda node: node.update(type="os:system"), "type 'os:system' is unknown"),
        (lambda node: node["fields"].update(method=node["fields"]["detector"]), "referenced twice"),
        (lambda node: node.update(node["fields"]["detector"]), "not a model"),
    ],
)
def test_load_bundle_rejects_invalid_configuration_with_matching_id(directory, edit_model, message):
    edit_description(directory, lambda description: edit_model(description["model"]))
    update_bundle_id(directory)
    with pytest.raises(InvalidBundle, match=message):
        load_bundle(directory)


def test_load_bundle_rejects_newer_format_version(directory):
    edit_description(directory, lambda description: description.update(format_version=3))
    with pytest.raises(InvalidBundle, match=r"my-model has format version 3.*Upgrade"):
        load_bundle(directory)


def test_load_bundle_accepts_description_with_bom_and_crlf(directory, bundle):
    text = (directory / "bundle.json").read_text()
    (directory / "bundle.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_bundle(directory).id == bundle.id


def test_load_bundle_rejects_oversized_description(directory):
    edit_description(directory, lambda description: description.update(padding=[{}] * 300_000))
    with pytest.raises(InvalidBundle, match=r"bundle\.json has .* bytes; the limit is"):
        load_bundle(directory)


def test_load_bundle_rejects_oversized_tensor_header(directory):
    def pad_header(content):
        header_size = int.from_bytes(content[:8], "little")
        padded_header = content[8 : 8 + header_size] + b" " * 2**20
        return len(padded_header).to_bytes(8, "little") + padded_header + content[8 + header_size :]

    edit_tensor_file(directory, pad_header)
    update_bundle_id(directory)
    with pytest.raises(InvalidBundle, match=r"header of model\.safetensors has .* bytes; the limit is"):
        load_bundle(directory)


@pytest.mark.parametrize(
    ("make_content", "message"),
    [
        (lambda: create_archive({"bundle.json": "[" + "{}," * 5_000_000 + "{}]"}), "bundle.json has"),
        (lambda: create_archive({"README.md": " " * 15_000_000}), "README.md has"),
        (lambda: create_archive({str(index): "" for index in range(25_000)}, zipfile.ZIP_STORED), "zip directory has"),
        (lambda: create_archive({"model.safetensors": bytes(15_000_000)}, zipfile.ZIP_BZIP2), "compression method"),
    ],
    ids=["description", "model card", "entry count", "bzip2"],
)
def test_unpack_bundle_rejects_inflating_archive_in_bounded_memory(tmp_path, make_content, message):
    content = make_content()
    tracemalloc.start()
    try:
        with pytest.raises(InvalidBundle) as error_info:
            unpack_bundle(content, tmp_path / "output")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2e6
    assert message in str(error_info.value)
    assert not list(tmp_path.iterdir())


def test_unpack_bundle_rejects_archive_above_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 2**20)
    with pytest.raises(InvalidBundle, match="more than 1 MB"):
        unpack_bundle(pack_bundle(SHIPPED_BUNDLE), tmp_path / "output")


def test_save_bundle_rejects_directory_with_other_files(model, tmp_path):
    (tmp_path / "README.md").write_text("another project")
    with pytest.raises(InvalidRequest, match="something other than a bundle"):
        save_bundle(tmp_path, model, {}, "")
    assert (tmp_path / "README.md").read_text() == "another project"


def test_unpack_bundle_extracts_only_bundle_files_from_nested_directory(bundle, tmp_path):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as zip_file:
        for path in SHIPPED_BUNDLE.iterdir():
            zip_file.write(path, f"model/{path.name}")
        zip_file.writestr("__MACOSX/model/._bundle.json", "")
        zip_file.writestr("../outside", "")

    assert unpack_bundle(buffer, tmp_path / "output").id == bundle.id
    assert {path.name for path in tmp_path.rglob("*")} == {"output", "model.safetensors", "bundle.json", "README.md"}
    assert pack_bundle(tmp_path / "output") == pack_bundle(SHIPPED_BUNDLE)


def test_unpack_bundle_writes_nothing_for_corrupt_archive(tmp_path):
    content = bytearray(pack_bundle(SHIPPED_BUNDLE))
    content[len(content) // 2] ^= 1
    with pytest.raises(InvalidBundle):
        unpack_bundle(bytes(content), tmp_path / "output")
    assert not list(tmp_path.iterdir())


def test_validate_model_rejects_constant_scores(model):
    assert validate_model(model) is None
    zeros = 0 * model.calibration.slope
    with pytest.raises(ValueError, match="same score"):
        validate_model(replace(model, calibration=replace(model.calibration, slope=zeros, offset=zeros, min_slope=0.0)))
