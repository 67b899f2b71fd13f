"""Applies the corpus readers to the member names and list files of a zip archive."""

from contextlib import chdir
from pathlib import Path

from timbre.corpus import CorpusEntry, read_corpus
from timbre.corpus.directories import iterate_wrapper_directories
from timbre.errors import InvalidCorpus
from timbre.services.jobs.corpus_archives import CorpusArchive, MemberPath
from timbre.training.progress import ProgressReporter
from timbre.worker.archive_path import ArchivePath

_ROOT_NAME = "corpus"  # error messages show paths under this name
_MANIFEST_SUFFIXES = (".tsv", ".csv", ".jsonl")


def index_archive(
    archive: CorpusArchive, scratch_directory: Path, progress: ProgressReporter
) -> list[tuple[CorpusEntry, MemberPath]]:
    """Return each entry with the member that it references, which need not exist."""
    with chdir(scratch_directory):  # the readers also search the working directory
        root = ArchivePath.from_archive(archive, _ROOT_NAME)
        entries = _read_only_manifest(root, progress) or read_corpus(root, require_speakers=True, root=root)
        return [(entry, root.locate_member(entry.path)) for entry in entries if entry.path]


def _read_only_manifest(root: Path, progress: ProgressReporter) -> list[CorpusEntry]:
    """Return the entries of the only table in the archive, whatever its name, if it is a valid manifest."""
    paths = [path for directory in iterate_wrapper_directories(root) for path in directory.iterdir()]
    table_paths = [path for path in paths if path.suffix.lower() in _MANIFEST_SUFFIXES]
    if len(table_paths) != 1:
        return []
    name = table_paths[0].relative_to(root)
    try:
        entries = read_corpus(table_paths[0], require_speakers=True, root=root)
    except InvalidCorpus as error:
        progress.report_warning(f"{name} is not used as the manifest: {error}")
        return []
    progress.report_warning(f"{name} is used as the manifest. It lists {len(entries):,} recordings.")
    return entries
