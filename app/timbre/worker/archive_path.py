"""Presents a zip archive to the corpus readers as a directory tree, without writing to disk."""

import os
from collections import defaultdict
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Self, override

from timbre.services.jobs.corpus_archives import CorpusArchive, MemberPath


@dataclass(frozen=True)
class _ArchiveTree:
    archive: CorpusArchive
    root: str  # absolute
    child_names: dict[MemberPath, set[str]]  # by directory


class ArchivePath(Path):
    """Overrides only the methods that the corpus readers call. An archive has no symbolic links."""

    _tree: _ArchiveTree

    @classmethod
    def from_archive(cls, archive: CorpusArchive, root_name: str) -> Self:
        child_names = defaultdict(set)
        for member_path in archive.members:
            for depth, name in enumerate(member_path):
                child_names[member_path[:depth]].add(name)
        root = cls(root_name)
        root._tree = _ArchiveTree(archive, os.path.abspath(root_name), dict(child_names))
        return root

    def locate_member(self, path: Path) -> MemberPath:
        return Path(os.path.relpath(path, self._tree.root)).parts

    @override
    def with_segments(self, *segments: str | os.PathLike[str]) -> Self:
        path = type(self)(*segments)
        path._tree = self._tree
        return path

    @property
    @override
    def info(self) -> Self:
        return self

    @override
    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self.locate_member(self) in self._tree.archive.members

    @override
    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self.locate_member(self) in self._tree.child_names

    @override
    def is_symlink(self) -> bool:
        return False

    @override
    def exists(self, *, follow_symlinks: bool = True) -> bool:
        return self.is_file() or self.is_dir()

    @override
    def iterdir(self) -> Generator[Self]:
        return (self / name for name in self._tree.child_names[self.locate_member(self)])

    @override
    def read_bytes(self) -> bytes:
        return self._tree.archive.read_member(self.locate_member(self))
