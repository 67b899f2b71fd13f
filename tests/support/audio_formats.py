"""Encoders for each audio format that users upload."""

import struct

import numpy as np

from tests.support.audio import encode_with_ffmpeg, encode_with_soundfile


def make_stereo(*channels):
    return np.stack(channels, axis=1)


def replace_wav_sizes(wav, riff_size, data_size, chunk=b""):
    """Replace the size fields of a WAV file with a 44-byte header, and insert `chunk` before the samples."""
    return (
        b"RIFF" + struct.pack("<I", riff_size) + wav[8:36] + chunk + b"data" + struct.pack("<I", data_size) + wav[44:]
    )


LOSSLESS = {
    "wav": encode_with_soundfile,
    "wav-24": lambda x: encode_with_soundfile(x, subtype="PCM_24"),
    "wav-32": lambda x: encode_with_soundfile(x, subtype="PCM_32"),
    "wav-float": lambda x: encode_with_soundfile(x, subtype="FLOAT"),
    "wav-double": lambda x: encode_with_soundfile(x, subtype="DOUBLE"),
    "wav-extensible": lambda x: encode_with_soundfile(x, subtype="PCM_24", format="WAVEX"),
    "wav-big-endian": lambda x: encode_with_soundfile(x, endian="BIG"),
    "wav-size-zero": lambda x: replace_wav_sizes(encode_with_soundfile(x), 36, 0),
    "wav-all-sizes-zero": lambda x: replace_wav_sizes(encode_with_soundfile(x), 0, 0),
    "wav-size-stale": lambda x: replace_wav_sizes(encode_with_soundfile(x), 36 + 4096, 4096),
    "wav-size-unknown": lambda x: replace_wav_sizes(encode_with_soundfile(x), 2**32 - 1, 2**32 - 1),
    "wav-size-2-gb": lambda x: replace_wav_sizes(encode_with_soundfile(x), 2**31 - 1, 2**31 - 37),
    "wav-odd-chunk": lambda x: replace_wav_sizes(
        encode_with_soundfile(x), 48 + 2 * len(x), 2 * len(x), b"note\3\0\0\0abc\0"
    ),
    "wav-tag-after": lambda x: encode_with_soundfile(x) + b"TAG" + b"x" * 125,
    "wav-picture-after": lambda x: encode_with_soundfile(x) + b"ID3" + b"x" * 50_000,
    "rf64": lambda x: encode_with_soundfile(x, format="RF64"),
    "rf64-size-zero": lambda x: (content := encode_with_soundfile(x, format="RF64"))[:20] + bytes(24) + content[44:],
    "wave64": lambda x: encode_with_soundfile(x, format="W64"),
    "flac": lambda x: encode_with_soundfile(x, format="FLAC"),
    "flac-24": lambda x: encode_with_soundfile(x, subtype="PCM_24", format="FLAC"),
    "aiff": lambda x: encode_with_soundfile(x, format="AIFF"),
    "aiff-float": lambda x: encode_with_soundfile(x, subtype="FLOAT", format="AIFF"),
    "au": lambda x: encode_with_soundfile(x, format="AU"),
    "caf": lambda x: encode_with_soundfile(x, format="CAF"),
    "sphere": lambda x: encode_with_soundfile(x, format="NIST"),
    "sphere-big-endian": lambda x: encode_with_soundfile(x, format="NIST", endian="BIG"),
    "alac": lambda x: encode_with_ffmpeg(x, "ipod", "alac", 16_000),
    "ogg-flac": lambda x: encode_with_ffmpeg(x, "ogg", "flac", 16_000),
    "webm-pcm": lambda x: encode_with_ffmpeg(x, "matroska", "pcm_f32le", 16_000, live="1"),
}
LOSSY = {
    "wav-8-bit": lambda x: encode_with_soundfile(x, subtype="PCM_U8"),
    "aiff-8-bit": lambda x: encode_with_soundfile(x, subtype="PCM_S8", format="AIFF"),
    "mu-law": lambda x: encode_with_soundfile(x, 8000, "ULAW"),
    "a-law": lambda x: encode_with_soundfile(x, 8000, "ALAW"),
    "sphere-mu-law": lambda x: encode_with_soundfile(x, 8000, "ULAW", "NIST"),
    "gsm": lambda x: encode_with_soundfile(x, 8000, "GSM610"),
    "ima-adpcm": lambda x: encode_with_soundfile(x, subtype="IMA_ADPCM"),
    "ms-adpcm": lambda x: encode_with_soundfile(x, subtype="MS_ADPCM"),
    "g721": lambda x: encode_with_soundfile(x, 8000, "G721_32"),
    "nms-adpcm": lambda x: encode_with_soundfile(x, 8000, "NMS_ADPCM_32"),
    "g722": lambda x: encode_with_ffmpeg(x, "wav", "g722", 16_000, 64_000),
    "g726": lambda x: encode_with_ffmpeg(x, "wav", "g726", 8000),
    "mp3": lambda x: encode_with_ffmpeg(x, "mp3", "libmp3lame", 44_100, 64_000),
    "mp3-bare": lambda x: encode_with_ffmpeg(x, "mp3", "libmp3lame", 22_050, write_xing="0", id3v2_version="0"),
    "mp3-in-wav": lambda x: encode_with_ffmpeg(x, "wav", "libmp3lame", 16_000),
    "vorbis": lambda x: encode_with_soundfile(x, 44_100, "VORBIS", "OGG"),
    "opus": encode_with_ffmpeg,
    "webm": lambda x: encode_with_ffmpeg(x, "webm", live="1"),
    "m4a-index-last": lambda x: encode_with_ffmpeg(x, "ipod", "aac", 44_100, 128_000),
    "mp4-fragments": lambda x: encode_with_ffmpeg(
        x, "mp4", "aac", 48_000, 64_000, movflags="empty_moov", frag_duration="500000"
    ),
    "aac": lambda x: encode_with_ffmpeg(x, "adts", "aac", 16_000),
    "wma": lambda x: encode_with_ffmpeg(x, "asf", "wmav2", 44_100, 64_000),
    "video-mp4": lambda x: encode_with_ffmpeg(x, "mp4", "aac", 16_000, video=True),
    "video-mkv": lambda x: encode_with_ffmpeg(x, "matroska", video=True),
    "video-avi": lambda x: encode_with_ffmpeg(x, "avi", "libmp3lame", 16_000, video=True),
    "video-ts": lambda x: encode_with_ffmpeg(x, "mpegts", "aac", 16_000, video=True),
}
FORMATS = LOSSLESS | LOSSY
