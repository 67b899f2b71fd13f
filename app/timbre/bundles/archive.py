"""A bundle as one zip archive, for the database and for HTTP."""

import io
import shutil
import zipfile
import zlib
from contextlib import nullcontext
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from timbre.archives import BOUNDED_COMPRESSION_METHODS, open_zip_file
from timbre.bundles.store import (
    BUNDLE_FILES,
    TENSOR_FILE,
    Bundle,
    load_bundle,
    validate_metadata_size,
    write_bundle_directory,
)
from timbre.errors import InvalidBundle

MAX_UNPACKED_BYTES = 900 * 2**20  # SQLite and PostgreSQL store values of up to about 1 GB


def pack_bundle(directory: Path) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in BUNDLE_FILES:
            archive.writestr(zipfile.ZipInfo(name), (directory / name).read_bytes())
    return buffer.getvalue()


def unpack_bundle(source: bytes | IO[bytes] | Path, directory: Path) -> Bundle:
    """Extract only the bundle's files, at any depth in the archive. Write nothing unless the bundle loads."""
    source = io.BytesIO(source) if isinstance(source, bytes) else source
    try:
        with (
            source.open("rb") if isinstance(source, Path) else nullcontext(source) as file,
            open_zip_file(file, partial(validate_metadata_size, "zip directory")) as archive,
        ):
            members = {name: _find_member(archive, name) for name in BUNDLE_FILES}
            if sum(member.file_size for member in members.values()) > MAX_UNPACKED_BYTES:
                raise InvalidBundle(f"The bundle unpacks to more than {MAX_UNPACKED_BYTES >> 20} MB.")
            with write_bundle_directory(directory) as temporary_directory:
                for name, member in members.items():
                    with archive.open(member) as input_file, (temporary_directory / name).open("wb") as output_file:
                        shutil.copyfileobj(input_file, output_file, 2**18)
                return load_bundle(temporary_directory, "in the zip file")
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InvalidBundle(f"The bundle is not a readable zip file: {error}.") from error


def _find_member(archive: zipfile.ZipFile, name: str) -> zipfile.ZipInfo:
    members = [member for member in archive.infolist() if PurePosixPath(member.filename).name == name]
    if len(members) != 1:
        raise InvalidBundle(f"The zip file must contain one bundle, but it has {len(members)} files named {name}.")
    (member,) = members
    if member.compress_type not in BOUNDED_COMPRESSION_METHODS:
        raise InvalidBundle(f"{name} has zip compression method {member.compress_type}. Use Deflate or no compression.")
    if name != TENSOR_FILE:
        validate_metadata_size(name, member.file_size)
    return member
