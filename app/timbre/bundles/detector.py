"""The standalone speech detector, which training copies into each bundle."""

import json
from pathlib import Path

import safetensors.numpy

from timbre.bundles.components import MODEL_CODEC
from timbre.bundles.format1 import upgrade_configuration
from timbre.bundles.store import FORMAT_VERSION
from timbre.engine.frontend.vad import SpeechDetector
from timbre.files import write_file_atomically
from timbre.resources import SPEECH_DETECTOR

_DETECTOR_FILE = "detector.safetensors"


def load_detector(directory: Path = SPEECH_DETECTOR) -> SpeechDetector:
    path = directory / _DETECTOR_FILE
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
    configuration = json.loads(metadata["layout"])
    if "format_version" not in metadata:
        configuration = upgrade_configuration(configuration)
    return MODEL_CODEC.decode_value(configuration, safetensors.numpy.load_file(path))


def save_detector(directory: Path, detector: SpeechDetector) -> None:
    configuration, tensors = MODEL_CODEC.encode_value(detector)
    metadata = {"format_version": str(FORMAT_VERSION), "layout": json.dumps(configuration)}
    with write_file_atomically(directory / _DETECTOR_FILE) as temporary_path:
        temporary_path.write_bytes(safetensors.numpy.save(tensors, metadata))
