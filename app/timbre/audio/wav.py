"""Inspection of a WAV header, to select its decoder."""

import io
import re
from typing import BinaryIO

HEADER_PREFIX_BYTES = 8192  # includes the fmt chunk unless a large chunk precedes it

_WAV_HEADER = re.compile(rb"(RIFF|RIFX|RF64)....WAVE", re.DOTALL)
_LIBSNDFILE_HEADER = re.compile(
    rb"RIFF....WAVEfmt ....[\x01\x03\x06\x07]\0"  # PCM, float, A-law, mu-law
    rb"|RIFF....WAVE.*?fmt .\0\0\0[\x38\x40]\0"  # NMS ADPCM, G.721
    rb"|RIFX....WAVE",
    re.DOTALL,
)
_UNFINISHED_RF64 = re.compile(rb"RF64....WAVEds64.{12}\0{8}", re.DOTALL)
_APPENDED_TAGS = re.compile(rb"ID3|id3 |APETAGEX|LIST")
_HEADER_BYTES = 44  # some writers misstate the size by this much
_NEGLIGIBLE_BYTES = 2048


def is_wav(header: bytes) -> bool:
    return bool(_WAV_HEADER.match(header))


def is_libsndfile_preferred(header: bytes) -> bool:
    """Return whether to use libsndfile: it is faster on PCM, and FFmpeg misreads RIFX, NMS ADPCM and G.721."""
    return bool(_LIBSNDFILE_HEADER.match(header))


def has_stale_size(header: bytes, file: BinaryIO) -> bool:
    """Return whether audio continues past the declared size, as when a recorder streams or is interrupted."""
    if _UNFINISHED_RF64.match(header):
        return True
    declared_size = 8 + int.from_bytes(header[4:8], "little")
    if not (header.startswith(b"RIFF") and is_wav(header)) or declared_size < _HEADER_BYTES:
        return False
    if file.seek(0, io.SEEK_END) < declared_size + _NEGLIGIBLE_BYTES:
        return False
    file.seek(declared_size)
    return not _APPENDED_TAGS.search(file.read(2 * _HEADER_BYTES))
