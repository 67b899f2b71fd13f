"""Detection of audio files that were concatenated byte for byte, or prefixed with an ID3 tag."""

import io
import re
from typing import BinaryIO

from timbre.audio.limits import MAX_CONCATENATED_FILES
from timbre.errors import UnreadableAudio

# Each is a literal for a fast search, and a header pattern too long to match samples by chance.
# MP3, ADTS and MPEG-TS are absent: they have no file header, so a concatenation is a valid file.
_SIGNATURES = [
    (literal, re.compile(pattern, re.DOTALL))
    for literal, pattern in [
        (b"WAVE", rb"(RIFF|RIFX|RF64)....WAVE"),
        (b"OggS\0\2", rb"OggS\0\x02\0{8}"),
        (b"\x1a\x45\xdf\xa3", rb"\x1a\x45\xdf\xa3.{1,64}(webm|matroska)"),
        (b"ftyp", rb"\0\0\0.ftyp[ -~]{4}"),
        (b"fLaC", rb"fLaC[\0\x80]\0\0\x22"),
        (b"FORM", rb"FORM....AIF[FC]"),
        (b"caff", rb"caff\0\x01\0\0desc"),
        (b".snd", rb"\.snd\0\0\0.....\0\0\0"),
        (b"riff", rb"riff\x2e\x91\xcf\x11"),
        (b"NIST_1A", rb"NIST_1A\n"),
        (b"#!AMR", rb"#!AMR(-WB)?\n"),
    ]
]
_HEADER_BYTES = 80  # the longest match of a pattern
_ID3_HEADER = re.compile(rb"ID3[\2-\4]\0(.)([\0-\x7f]{4})", re.DOTALL)
_ID3_HEADER_BYTES = 10
_ID3_FOOTER_FLAG = 0x10
_SCAN_BYTES = 4 << 20
_OGG_MAX_PAGE_BYTES = 1 << 16


def find_file_offsets(file: BinaryIO, max_first_file_bytes: int) -> list[int]:
    """Return the byte offset of each audio file in `file`: [0] for an ordinary file.

    The search ends early if no second header is found in about `max_first_file_bytes`.
    """
    first_offset = _skip_id3_tag(file)
    header = _read_bytes(file, first_offset, _HEADER_BYTES)
    signature = next((signature for signature in _SIGNATURES if signature[1].match(header)), None)
    if signature is None:
        return [0]
    literal, pattern = signature
    offsets, header_count = [first_offset], 1
    for scan_offset in range(first_offset + 1, file.seek(0, io.SEEK_END), _SCAN_BYTES):
        if len(offsets) == 1 and scan_offset > first_offset + max_first_file_bytes:
            break
        content = _read_bytes(file, scan_offset, _SCAN_BYTES + _HEADER_BYTES)
        if literal not in content:
            continue
        for match in pattern.finditer(content):
            offset = scan_offset + match.start()
            if match.start() < _SCAN_BYTES and not _is_multiplexed_ogg_stream(file, match[0], offset):
                offsets.append(offset)
            header_count += 1
            if header_count > MAX_CONCATENATED_FILES:
                raise UnreadableAudio(
                    f"The audio is a concatenation of more than {MAX_CONCATENATED_FILES} files. Export it as one file."
                )
    return offsets


def _read_bytes(file: BinaryIO, offset: int, byte_count: int) -> bytes:
    file.seek(offset)
    return file.read(byte_count)


def _skip_id3_tag(file: BinaryIO) -> int:
    """Return the offset after a leading ID3v2 tag and any zero padding, or 0 if there is no tag."""
    match = _ID3_HEADER.match(_read_bytes(file, 0, _ID3_HEADER_BYTES))
    if match is None:
        return 0
    tag_size = sum(byte << 7 * index for index, byte in enumerate(reversed(match[2])))
    offset = tag_size + _ID3_HEADER_BYTES * (2 if match[1][0] & _ID3_FOOTER_FLAG else 1)
    following_bytes = _read_bytes(file, offset, 4096)
    return offset + len(following_bytes) - len(following_bytes.lstrip(b"\0"))


def _is_multiplexed_ogg_stream(file: BinaryIO, header: bytes, offset: int) -> bool:
    """Return whether the Ogg stream at `offset` begins directly after another, which makes it a parallel track."""
    if not header.startswith(b"OggS"):
        return False
    byte_count = min(offset, _OGG_MAX_PAGE_BYTES)
    return _read_bytes(file, offset - byte_count, byte_count).rpartition(b"OggS\0")[2].startswith(b"\2")
