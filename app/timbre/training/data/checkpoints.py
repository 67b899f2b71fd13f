"""Completed results on disk, which bound memory use and let an interrupted run resume."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import safetensors
import safetensors.numpy

from timbre.bundles.codec import Codec, Component
from timbre.bundles.components import MODEL_COMPONENTS
from timbre.core.statistics import BaumWelchStatistics
from timbre.corpus import SkippedRecording
from timbre.files import write_file_atomically
from timbre.training.data.labeled_shards import ExampleLabels, LabeledStatistics, LabeledVectors

# Increment when a tag, a stored field, a stage id or the meaning of a stage changes. Each version has its own
# directory, so a run that finds only the checkpoints of another version restarts from the first stage.
FORMAT_VERSION = 1

_CODEC = Codec(
    [
        *MODEL_COMPONENTS,
        Component("baum-welch-statistics", BaumWelchStatistics, ("counts", "sums", "squares", "log_likelihood")),
        Component(
            "example-labels", ExampleLabels, ("class_indices", "speaker_indices", "recording_counts", "is_wideband")
        ),
        Component("labeled-statistics", LabeledStatistics, ("labels", "statistics", "vectors", "skipped_recordings")),
        Component("labeled-vectors", LabeledVectors, ("labels", "vectors", "dimensions")),
        Component("skipped-recording", SkippedRecording, ("entry_id", "reason")),
    ]
)


class CheckpointCipher(Protocol):
    """Called from several threads. `checkpoint_name` is the file's path relative to the checkpoint directory."""

    def encrypt_content(self, plaintext: bytes, checkpoint_name: str, /) -> bytes: ...

    def decrypt_content(self, content: bytes, checkpoint_name: str, /) -> bytes: ...


_current_cipher: ContextVar[CheckpointCipher | None] = ContextVar("checkpoint_cipher", default=None)


def encrypt_checkpoints(cipher: CheckpointCipher) -> AbstractContextManager[object]:
    """Every CheckpointStore created inside the `with` block encrypts its stages and shards with `cipher`."""
    return _current_cipher.set(cipher)


@dataclass(frozen=True)
class CheckpointStore:
    directory: Path
    id_prefix: str = ""
    cipher: CheckpointCipher | None = field(default_factory=_current_cipher.get)

    def create_scope(self, scope_id: str) -> CheckpointStore:
        return replace(self, id_prefix=f"{self.id_prefix}{scope_id}.")

    def cache_stage[T](self, stage_id: str, compute: Callable[[], T]) -> T:
        """Store the result of `compute` unless it exists, and return the stored value."""
        path = _get_version_directory(self.directory) / "stages" / f"{self.id_prefix}{stage_id}.safetensors"
        return self._cache_value(path, compute)()

    def cache_shard[T](self, stage_id: str, shard_index: int, compute: Callable[[], T]) -> Callable[[], T]:
        """Store the result of `compute` unless it exists, and return the function that loads it."""
        stage_directory = _get_version_directory(self.directory) / "shards" / f"{self.id_prefix}{stage_id}"
        return self._cache_value(stage_directory / f"{shard_index}.safetensors", compute)

    def _cache_value[T](self, path: Path, compute: Callable[[], T]) -> Callable[[], T]:
        name = path.relative_to(self.directory).as_posix()
        if not path.exists():
            configuration, tensors = _CODEC.encode_value(compute())
            metadata = {"configuration": json.dumps(configuration)}
            with write_file_atomically(path, private=True) as temporary_path:
                if self.cipher:
                    content = self.cipher.encrypt_content(safetensors.numpy.save(tensors, metadata), name)
                    temporary_path.write_bytes(content)
                else:
                    safetensors.numpy.save_file(tensors, temporary_path, metadata)
        return partial(_read_encrypted_value, path, name, self.cipher) if self.cipher else partial(_read_value, path)


def list_stage_checkpoints(checkpoint_directory: Path) -> list[Path]:
    """Return the files of the completed stages. Shards are excluded: one pass over the audio recomputes them."""
    return sorted((_get_version_directory(checkpoint_directory) / "stages").glob("*.safetensors"))


def _get_version_directory(checkpoint_directory: Path) -> Path:
    return checkpoint_directory / f"v{FORMAT_VERSION}"


def _read_value(path: Path) -> Any:
    with safetensors.safe_open(path, "numpy") as file:
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        return _CODEC.decode_value(json.loads(file.metadata()["configuration"]), tensors)


def _read_encrypted_value(path: Path, checkpoint_name: str, cipher: CheckpointCipher) -> Any:
    content = cipher.decrypt_content(path.read_bytes(), checkpoint_name)
    # safetensors returns metadata only for a file. Its format starts with a 64-bit length and a JSON header.
    metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]
    return _CODEC.decode_value(json.loads(metadata["configuration"]), safetensors.numpy.load(content))
