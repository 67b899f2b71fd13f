"""Corpus readers: manifests, speaker directories and Kaldi data directories."""

from timbre.corpus.entry import AudioSource, CorpusEntry, FileSource, MemorySource, SkippedRecording
from timbre.corpus.paths import PathAllowlist
from timbre.corpus.reader import read_corpus

__all__ = [
    "AudioSource",
    "CorpusEntry",
    "FileSource",
    "MemorySource",
    "PathAllowlist",
    "SkippedRecording",
    "read_corpus",
]
