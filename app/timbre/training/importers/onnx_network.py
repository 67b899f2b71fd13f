"""Loading a pretrained ONNX network from a file, a directory or the Hugging Face hub."""

import re
from pathlib import Path

import numpy as np

from timbre.core.filterbank import WindowFunction
from timbre.engine.methods.onnx_network import OnnxNetwork
from timbre.errors import InvalidRecipe, MissingExtra

_HUB_REFERENCE_PATTERN = re.compile(r"(?P<repository>\w[\w.-]*/[\w.-]+(?<!\.onnx))(:(?P<file>.+))?", re.IGNORECASE)


def is_hub_reference(source: str) -> bool:
    """Return whether `source` is OWNER/REPOSITORY[:FILE] and not an existing path."""
    return bool(_HUB_REFERENCE_PATTERN.fullmatch(source)) and not Path(source).exists()


def load_onnx_network(source: str, window_function: WindowFunction | None) -> OnnxNetwork:
    content = np.fromfile(locate_onnx_file(source), np.uint8)
    try:
        return OnnxNetwork(content, window_function)
    except ValueError as error:
        raise InvalidRecipe(f"network: {source}: {error}.") from error


def locate_onnx_file(source: str) -> Path:
    """`source` is a path, OWNER/REPOSITORY or OWNER/REPOSITORY:FILE."""
    path = Path(source).expanduser()
    if not path.exists():
        path = _download_network(source)
    if path.is_dir():
        file_names = sorted(str(file_path.relative_to(path)) for file_path in path.rglob("*.onnx"))
        if len(file_names) != 1:
            raise InvalidRecipe(
                f"network: {source} contains {', '.join(file_names) or 'no .onnx file'}. "
                "Specify one ONNX file, by its path or as OWNER/REPOSITORY:FILE."
            )
        path /= file_names[0]
    return path


def _download_network(source: str) -> Path:
    if not (reference := _HUB_REFERENCE_PATTERN.fullmatch(source)):
        raise InvalidRecipe(f"network: there is no file {source}, and it is not of the form OWNER/REPOSITORY.")
    try:
        import huggingface_hub
    except ImportError as error:
        raise MissingExtra("neural") from error
    try:
        if reference["file"]:
            return Path(huggingface_hub.hf_hub_download(reference["repository"], reference["file"]))
        return Path(huggingface_hub.snapshot_download(reference["repository"], allow_patterns="*.onnx"))
    except (OSError, ValueError, huggingface_hub.errors.EntryNotFoundError) as error:
        raise InvalidRecipe(
            f"network: {source} is not a local file, and could not be downloaded from the Hugging Face hub: {error}"
        ) from error
