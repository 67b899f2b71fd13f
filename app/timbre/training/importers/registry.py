"""The pretrained networks that `timbre models pull` accepts, each pinned by revision and SHA-256."""

import os
from dataclasses import dataclass

from timbre.core.filterbank import WindowFunction
from timbre.errors import InvalidRequest
from timbre.training.importers.downloads import PinnedFile


@dataclass(frozen=True)
class PretrainedNetwork:
    description: str
    license: str
    repository: str  # on the Hugging Face hub
    revision: str
    file_name: str
    byte_count: int
    sha256: str
    window_function: WindowFunction  # also selects the sample scale; see OnnxNetwork

    def build_pinned_file(self) -> PinnedFile:
        """HF_ENDPOINT selects a mirror, as it does for the hub's own client."""
        endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        url = f"{endpoint}/{self.repository}/resolve/{self.revision}/{self.file_name}"
        return PinnedFile(self.file_name, url, self.byte_count, self.sha256)


NETWORKS = {
    "campplus": PretrainedNetwork(
        description="3D-Speaker CAM++ (Wang et al., 2023), trained on Chinese and English speech",
        license="Apache-2.0",
        repository="csukuangfj/speaker-embedding-models",
        revision="0743f301363dec56491a490f6d6cbc9d67f9a3bf",
        file_name="3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx",
        byte_count=28_281_164,
        sha256="aa3cfc16963a10586a9393f5035d6d6b57e98d358b347f80c2a30bf4f00ceba2",
        window_function="povey",
    ),
    "resnet34-lm": PretrainedNetwork(
        description="WeSpeaker ResNet34-LM (Wang et al., 2023), trained on VoxCeleb",
        license="CC-BY-4.0",
        repository="Wespeaker/wespeaker-voxceleb-resnet34-LM",
        revision="f0c48c298fd835726c27956a5d617bad7115627e",
        file_name="voxceleb_resnet34_LM.onnx",
        byte_count=26_530_309,
        sha256="7bb2f06e9df17cdf1ef14ee8a15ab08ed28e8d0ef5054ee135741560df2ec068",
        window_function="hamming",
    ),
}


def get_network(name: str) -> PretrainedNetwork:
    if name not in NETWORKS:
        raise InvalidRequest(f"There is no pretrained network {name!r}. The names are {', '.join(NETWORKS)}.")
    return NETWORKS[name]
