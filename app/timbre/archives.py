"""Opens untrusted zip archives in bounded memory."""

import io
from collections.abc import Callable
from typing import IO, override
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

# zipfile limits the output of one decompression call only for these.
BOUNDED_COMPRESSION_METHODS = ZIP_STORED, ZIP_DEFLATED


def open_zip_file(file: IO[bytes], validate_read_size: Callable[[int], None]) -> ZipFile:
    """Call `validate_read_size` with the byte count before each read of `file`.

    zipfile reads the central directory in one call and builds an object per entry, so this bounds its memory.
    """
    return ZipFile(_BoundedReader(file, validate_read_size))


class _BoundedReader(io.BufferedIOBase):
    def __init__(self, file: IO[bytes], validate_read_size: Callable[[int], None]) -> None:
        self._file, self._validate_read_size = file, validate_read_size

    @override
    def read(self, size: int | None = -1, /) -> bytes:
        self._validate_read_size(size or 0)
        return self._file.read(-1 if size is None else size)

    @override
    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        return self._file.seek(offset, whence)

    @override
    def seekable(self) -> bool:
        return True
