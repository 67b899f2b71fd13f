"""The record that every corpus reader returns, and the source of its audio."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from timbre.audio import decode_audio
from timbre.core.waveform import Waveform


class AudioSource(Protocol):
    """Hashable storage of one encoded recording."""

    def read_audio(self) -> bytes | Path:
        """Return the encoded audio or the path of its file. A TimbreError causes the entry to be skipped."""
        ...


@dataclass(frozen=True, slots=True)
class FileSource:
    path: Path

    def read_audio(self) -> Path:
        return self.path


@dataclass(frozen=True, slots=True)
class MemorySource:
    content: bytes = field(repr=False)

    def read_audio(self) -> bytes:
        return self.content


@dataclass(frozen=True, slots=True)
class CorpusEntry:
    """A recording or a segment of one. An empty label means unknown."""

    source: AudioSource
    id: str  # the key in trial lists and embedding files: a listed path with forward slashes, or an utterance id
    speaker_id: str = ""
    session_id: str = ""
    gender: str = ""  # "f" or "m"
    role: str = ""  # "enroll" or "probe"
    channel: int | None = None
    start: float | None = None  # seconds
    end: float | None = None  # seconds
    consent: str = ""  # a reference to the speaker's consent, which bulk enrollment stores with the recording
    domain: str = ""  # a population, such as one corpus or site; calibration holds the false-accept rate in each

    @property
    def path(self) -> Path | None:
        """The audio file, or None if `source` is not a FileSource."""
        return self.source.path if isinstance(self.source, FileSource) else None

    @property
    def is_missing(self) -> bool:
        """Whether `source` is a FileSource whose file does not exist."""
        return self.path is not None and not self.path.is_file()

    def load_waveform(self) -> Waveform:
        return decode_audio(self.source.read_audio(), channel=self.channel, start=self.start, end=self.end)

    def make_path_absolute(self) -> CorpusEntry:
        """Return an entry that does not depend on the working directory."""
        return self if self.path is None else replace(self, source=FileSource(self.path.absolute()))


@dataclass(frozen=True, slots=True)
class SkippedRecording:
    """An entry that could not be processed, and the error message that says why."""

    entry_id: str
    reason: str

    @property
    def message(self) -> str:
        return f"Skipped {self.entry_id}: {self.reason}"
