"""Validates and reads an uploaded zip archive. Its member names and sizes are untrusted input."""

import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import IO
from zipfile import BadZipFile, ZipFile, ZipInfo

from timbre.archives import BOUNDED_COMPRESSION_METHODS, open_zip_file
from timbre.errors import InvalidCorpus, UnreadableAudio
from timbre.services.errors import UploadTooLarge
from timbre.settings import Settings

type MemberPath = tuple[str, ...]  # path components

_ENCRYPTED_FLAG, _UTF8_NAME_FLAG = 0x1, 0x800
_DIRECTORY_BYTES_PER_FILE = 400
_MAX_DEPTH = 16
_MAX_NAME_BYTES = 255
_MAX_MEMBER_BYTES = 1_000_000_000  # a member is decoded from memory
_BLOCK_BYTES = 2**20


@dataclass(frozen=True, eq=False)
class CorpusArchive:
    """zipfile reads no more of a member than its declared size, which `open_archive` has validated."""

    zip_file: ZipFile
    members: dict[MemberPath, ZipInfo]

    def verify_checksum(self, member_path: MemberPath) -> None:
        with self.zip_file.open(self.members[member_path]) as file:
            while file.read(_BLOCK_BYTES):
                pass

    def read_member(self, member_path: MemberPath) -> bytes:
        if member_path not in self.members:
            raise UnreadableAudio("The zip file has no such file.")
        if self.members[member_path].file_size > _MAX_MEMBER_BYTES:
            raise UnreadableAudio(f"The file is over {_MAX_MEMBER_BYTES / 1e6:g} MB. Split it, or compress it as FLAC.")
        with self.zip_file.open(self.members[member_path]) as file:
            return b"".join(iter(lambda: file.read(_BLOCK_BYTES), b""))


def is_zip_file(file: IO[bytes]) -> bool:
    file.seek(0)
    signature = file.read(4)
    file.seek(0)
    return signature in (b"PK\x03\x04", b"PK\x05\x06", b"PK\x07\x08")


@contextmanager
def open_archive(file: IO[bytes], settings: Settings) -> Iterator[CorpusArchive]:
    """Validate the central directory. The archive remains readable while `file` is open."""

    def validate_read_size(byte_count: int) -> None:
        if byte_count > _BLOCK_BYTES + _DIRECTORY_BYTES_PER_FILE * settings.max_corpus_files:
            raise _build_file_count_error(settings.max_corpus_files)

    try:
        zip_file = open_zip_file(file, validate_read_size)
        members = _index_members(zip_file.infolist())
        _validate_members(members, settings)
        yield CorpusArchive(zip_file, members)
    except (BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError) as error:
        raise InvalidCorpus(f"The zip file is damaged or truncated ({error}). Create and upload it again.") from None


def _index_members(zip_entries: list[ZipInfo]) -> dict[MemberPath, ZipInfo]:
    """Omit directories and hidden files."""
    members = {}
    for member in zip_entries:
        name = _decode_name(member)
        parts = _split_name(name)
        if not parts or name.endswith("/") or any(part.startswith(".") or part == "__MACOSX" for part in parts):
            continue
        if stat.S_ISLNK(member.external_attr >> 16):
            raise InvalidCorpus(f"{name!r} in the zip file is a symbolic link. Add its target instead.")
        if member.flag_bits & _ENCRYPTED_FLAG:
            raise InvalidCorpus("The zip file has a password. Create it without one.")
        if member.compress_type not in BOUNDED_COMPRESSION_METHODS:
            raise InvalidCorpus(
                f"The zip file uses compression method {member.compress_type}. Use Deflate or no compression."
            )
        if member.header_offset < 0:
            raise BadZipFile("its start is missing")
        members[parts] = member
    return members


def _validate_members(members: dict[MemberPath, ZipInfo], settings: Settings) -> None:
    directories = {parts[:depth] for parts in members for depth in range(1, len(parts))}
    if max(len(members), len(directories)) > settings.max_corpus_files:
        raise _build_file_count_error(settings.max_corpus_files)
    if sum(member.file_size for member in members.values()) > settings.max_corpus_unpacked_mb * 1e6:
        raise UploadTooLarge(
            f"The zip file unpacks to over {settings.max_corpus_unpacked_mb:g} MB. "
            "Upload a smaller corpus, or raise TIMBRE_MAX_CORPUS_UNPACKED_MB."
        )
    if conflicts := directories & members.keys():
        raise InvalidCorpus(f"{'/'.join(min(conflicts))!r} in the zip file is both a file and a directory.")
    if not members:
        raise InvalidCorpus("The zip file is empty. It must contain a directory of recordings for each speaker.")


def _decode_name(member: ZipInfo) -> str:
    """macOS writes UTF-8 without setting the flag, and PowerShell writes backslashes."""
    name = member.filename
    if not member.flag_bits & _UTF8_NAME_FLAG:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


def _split_name(name: str) -> MemberPath:
    parts = tuple(part for part in name.split("/") if part not in ("", "."))
    if ".." in parts or (parts and PureWindowsPath(name).root):
        raise InvalidCorpus(f"{name[:200]!r} is outside the zip file's root. Use relative paths without '..'.")
    if len(parts) > _MAX_DEPTH or any(len(part.encode()) > _MAX_NAME_BYTES for part in parts):
        raise InvalidCorpus(
            f"{name[:200]!r} in the zip file is too long: a path is limited to {_MAX_DEPTH} components "
            f"of {_MAX_NAME_BYTES} bytes."
        )
    return parts


def _build_file_count_error(max_file_count: int) -> UploadTooLarge:
    return UploadTooLarge(
        f"The zip file lists over {max_file_count:,} files. Upload fewer, or raise TIMBRE_MAX_CORPUS_FILES."
    )
