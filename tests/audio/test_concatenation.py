"""Concatenated files, leading tags and multiple tracks."""

import io

import av
import numpy as np
import pytest

from tests.support.audio import encode_with_ffmpeg, encode_with_soundfile, load_samples
from tests.support.audio_formats import FORMATS, LOSSLESS, replace_wav_sizes
from timbre.audio import decode_audio
from timbre.audio.limits import MAX_CONCATENATED_FILES
from timbre.audio.streaming import StreamBuffer
from timbre.errors import AudioTooLong, ChannelRequired, InvalidRequest, UnreadableAudio

SPEECH, OTHER_SPEECH = load_samples("john")[:48_000], load_samples("cori")[:48_000]


def concatenate_files(encode, chunk_count):
    return b"".join(encode(chunk) for chunk in np.split(SPEECH, chunk_count))


def encode_tracks(format, *tracks):
    file = io.BytesIO()
    with av.open(file, "w", format) as container:
        streams = [container.add_stream("flac", 16_000, layout="mono") for _ in tracks]
        for stream, samples in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(samples[None].copy(), "fltp", "mono")
            frame.rate, frame.pts = 16_000, 0
            container.mux(stream.encode(frame) + stream.encode())
    return file.getvalue()


@pytest.mark.parametrize("format_name", LOSSLESS)
def test_concatenated_lossless_files_decode_like_one_file(format_name):
    (actual,) = decode_audio(concatenate_files(LOSSLESS[format_name], 6)).channels
    np.testing.assert_allclose(actual, SPEECH, atol=1e-4)


@pytest.mark.parametrize("format_name", ["webm", "opus", "vorbis", "mp4-fragments", "m4a-index-last", "gsm"])
def test_concatenated_lossy_files_are_all_decoded(format_name):
    (actual,) = decode_audio(concatenate_files(FORMATS[format_name], 3)).channels
    assert len(actual) == pytest.approx(len(SPEECH), abs=3000)


@pytest.mark.parametrize(("subtype", "format"), [("PCM_16", "WAV"), ("VORBIS", "OGG")])
def test_concatenated_files_may_have_different_sample_rates(subtype, format):
    content = encode_with_soundfile(SPEECH[:8000], 44_100, subtype, format)
    content += encode_with_soundfile(SPEECH[8000:], 16_000, subtype, format)
    (actual,) = decode_audio(content).channels
    assert len(actual) == pytest.approx(len(SPEECH), abs=100)
    assert np.corrcoef(actual[-40_000:], SPEECH[-40_000:])[0, 1] > 0.98


def test_wav_headers_inside_data_chunk_are_removed(tmp_path):
    content = concatenate_files(encode_with_soundfile, 30)
    (tmp_path / "speech.wav").write_bytes(replace_wav_sizes(content, len(content) - 8, len(content) - 44))
    np.testing.assert_allclose(decode_audio(tmp_path / "speech.wav").channels[0], SPEECH, atol=1e-4)


def test_wav_headers_in_stream_are_removed():
    buffer = StreamBuffer("pcm", 16_000, 0.5)
    assert len(buffer.build_waveform(complete_steps_only=False).channels[0]) == 0
    buffer.append_frame(concatenate_files(encode_with_soundfile, 30))
    np.testing.assert_allclose(buffer.build_waveform(complete_steps_only=False).channels[0], SPEECH, atol=1e-4)


def test_time_range_spans_concatenated_files():
    (actual,) = decode_audio(concatenate_files(encode_with_soundfile, 6), start=0.75, end=2.25).channels
    np.testing.assert_allclose(actual, SPEECH[12_000:36_000], atol=1e-3)


def test_limits_apply_to_whole_concatenation():
    with pytest.raises(AudioTooLong):
        decode_audio(encode_with_soundfile(np.zeros(101 * 16_000), 8000) * 6)
    with pytest.raises(UnreadableAudio, match="concatenation"):
        decode_audio(encode_with_soundfile(SPEECH[:1]) * (MAX_CONCATENATED_FILES + 1))


@pytest.mark.parametrize("format_name", ["wav", "wav-big-endian", "aiff", "flac"])
def test_leading_id3_tag_is_skipped(format_name):
    content = b"ID3\3\0\0\0\0\2\1" + bytes(257) + LOSSLESS[format_name](SPEECH)
    np.testing.assert_allclose(decode_audio(content).channels[0], SPEECH, atol=1e-4)


def test_rifx_with_chunk_before_fmt_is_decoded_as_big_endian():
    body = b"WAVEJUNK\0\0\0\4\0\0\0\0" + encode_with_soundfile(SPEECH, subtype="PCM_24", endian="BIG")[12:]
    np.testing.assert_allclose(decode_audio(b"RIFX" + len(body).to_bytes(4) + body).channels[0], SPEECH, atol=1e-4)


def test_64_bit_integer_wav_is_decoded():
    content = encode_with_ffmpeg(SPEECH, "wav", "pcm_s64le", 16_000)
    np.testing.assert_allclose(decode_audio(content).channels[0], SPEECH, atol=1e-4)


def test_shorten_mulaw_sphere_error_names_the_codec():
    header = b"NIST_1A\n   1024\nsample_coding -s27 ulaw,embedded-shorten-v2.00\nend_head\n"
    with pytest.raises(UnreadableAudio, match="shorten"):
        decode_audio(header.ljust(2048))


@pytest.mark.parametrize("format", ["matroska", "ogg"])
@pytest.mark.parametrize("first_track", [0 * SPEECH, SPEECH], ids=["silent", "duplicate"])
def test_silent_and_duplicate_tracks_are_dropped(format, first_track):
    np.testing.assert_allclose(decode_audio(encode_tracks(format, first_track, SPEECH)).channels, [SPEECH], atol=1e-4)


@pytest.mark.parametrize("format", ["matroska", "ogg"])
def test_tracks_with_different_speakers_require_channel_option(format):
    content = encode_tracks(format, OTHER_SPEECH, SPEECH)
    with pytest.raises(ChannelRequired, match="2 audio tracks"):
        decode_audio(content)
    for channel, expected in enumerate([OTHER_SPEECH, SPEECH]):
        np.testing.assert_allclose(decode_audio(content, channel=channel).channels[0], expected, atol=1e-3)
    with pytest.raises(InvalidRequest, match="no channel 2"):
        decode_audio(content, channel=2)
