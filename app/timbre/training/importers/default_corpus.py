"""The corpus that `timbre models pull` uses by default: read speech, real telephone calls and digit strings."""

import csv
import re
import tarfile
from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np

from timbre.audio import decode_audio, encode_flac
from timbre.corpus import CorpusEntry, MemorySource
from timbre.training.data.splits import group_by_speaker, interleave_sessions
from timbre.training.importers.downloads import PinnedFile

CREDITS = (
    "LibriSpeech dev-clean (Panayotov, Chen, Povey and Khudanpur, 2015; CC BY 4.0), Gridspace-Stanford Harper Valley "
    "(Wu, Nafziger, Scodary and Maas, 2020; CC BY 4.0) and AudioMNIST (Becker et al., 2023; MIT, copyright 2018 "
    "soerenab)"
)

_RECORDINGS_PER_SPEAKER = 8
_FLAC_BYTE_RANGE = range(80_000, 180_000)  # about 4 to 10 s
_UTTERANCE_PATTERN = re.compile(r".*/(?P<speaker>\d+)-(?P<chapter>\d+)-\d+\.flac")
_GENDER_PATTERN = re.compile(r"^(\d+) *\| *([FM]) *\|", re.MULTILINE)


@dataclass(frozen=True)
class LibriSpeechArchive:
    """Members are read into memory, so the archive's paths never reach the file system."""

    file: PinnedFile

    def list_files(self) -> list[PinnedFile]:
        return [self.file]

    def read_entries(self, directory: Path) -> list[CorpusEntry]:
        """Return a few utterances per speaker, spread over chapters. A chapter is a session."""
        genders: dict[str, str] = {}
        sources_by_chapter: dict[tuple[str, str], dict[str, MemorySource]] = defaultdict(dict)
        with tarfile.open(directory / self.file.relative_path, "r|gz") as archive:
            for member in archive:
                if not member.isfile():
                    continue
                stream = archive.extractfile(member)
                assert stream is not None
                if member.name.endswith("/SPEAKERS.TXT"):
                    genders = dict(_GENDER_PATTERN.findall(stream.read().decode(errors="replace")))
                elif (match := _UTTERANCE_PATTERN.fullmatch(member.name)) and member.size in _FLAC_BYTE_RANGE:
                    sources = sources_by_chapter[match["speaker"], match["chapter"]]
                    if len(sources) < _RECORDINGS_PER_SPEAKER:
                        sources[member.name] = MemorySource(stream.read())
        entries = [
            CorpusEntry(
                source, name, f"librispeech-{speaker}", chapter, genders.get(speaker, "").lower(), domain="librispeech"
            )
            for (speaker, chapter), sources in sources_by_chapter.items()
            for name, source in sources.items()
        ]
        return [
            entry
            for speaker_entries in group_by_speaker(entries)
            for entry in interleave_sessions(speaker_entries)[:_RECORDINGS_PER_SPEAKER]
        ]


@dataclass(frozen=True)
class FileTable:
    """Files listed in a TSV table. Consecutive rows with the same `speaker` and `recording` are concatenated."""

    table_path: Path
    base_url: str

    def list_files(self) -> list[PinnedFile]:
        return [self._build_pinned_file(row) for row in self._read_rows()]

    def read_entries(self, directory: Path) -> list[CorpusEntry]:
        entries = []
        for labels, rows in groupby(self._read_rows(), itemgetter("speaker", "recording", "session", "gender")):
            speaker, recording, session_id, gender = labels
            source = _concatenate_files([directory / self._build_pinned_file(row).relative_path for row in rows])
            speaker_id = f"{self.table_path.stem}-{speaker}"
            entries.append(
                CorpusEntry(
                    source, f"{speaker_id}-{recording}", speaker_id, session_id, gender, domain=self.table_path.stem
                )
            )
        return entries

    def _read_rows(self) -> list[dict[str, str]]:
        return list(csv.DictReader(self.table_path.read_text(encoding="utf-8").splitlines(), delimiter="\t"))

    def _build_pinned_file(self, row: dict[str, str]) -> PinnedFile:
        path = row["path"]
        return PinnedFile(f"{self.table_path.stem}/{path}", f"{self.base_url}/{path}", int(row["bytes"]), row["sha256"])


def _concatenate_files(paths: list[Path]) -> MemorySource:
    return MemorySource(encode_flac(np.concatenate([decode_audio(path).channels[0] for path in paths])))


SOURCES: list[LibriSpeechArchive | FileTable] = [
    LibriSpeechArchive(
        PinnedFile(
            "dev-clean.tar.gz",
            "https://www.openslr.org/resources/12/dev-clean.tar.gz",
            337_926_286,
            "76f87d090650617fca0cac8f88b9416e0ebf80350acb97b343a85fa903728ab3",
        )
    ),
    FileTable(
        Path(__file__).with_name("harper-valley.tsv"),
        "https://raw.githubusercontent.com/cricketclub/gridspace-stanford-harper-valley/"
        "0bd721e877c4a85d8c13ff837e68661ea6200a98",
    ),
    FileTable(
        Path(__file__).with_name("audiomnist.tsv"),
        "https://raw.githubusercontent.com/soerenab/AudioMNIST/630d7dab4c040882834de6fa21baf9a60372accd",
    ),
]
