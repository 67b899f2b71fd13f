import io

import av
import numpy as np
import pytest
from scipy import signal

from tests.support.audio import encode_with_ffmpeg, encode_with_soundfile, load_samples
from tests.support.audio_formats import FORMATS, LOSSLESS, LOSSY, make_stereo
from timbre.audio import PcmStream, decode_audio, encode_flac, resample_audio
from timbre.audio.blocks import TimeRange
from timbre.audio.containers import read_container_blocks
from timbre.errors import InvalidRequest, TimbreError, UnreadableAudio

SPEECH = load_samples("john", "sample-1")[:48_000]


def compute_peak_correlation(actual, expected):
    """Return the normalized cross-correlation at the best lag, since lossy codecs add a delay."""
    peak = signal.correlate(actual, expected).max()
    return peak / np.linalg.norm(actual) / np.linalg.norm(expected)


@pytest.mark.parametrize("format_name", LOSSLESS)
def test_lossless_formats_round_trip(format_name):
    (actual,) = decode_audio(LOSSLESS[format_name](SPEECH)).channels
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, SPEECH, atol=1e-4)


@pytest.mark.parametrize("format_name", LOSSY)
def test_lossy_formats_correlate_with_source(format_name):
    (actual,) = decode_audio(LOSSY[format_name](SPEECH)).channels
    assert len(actual) == pytest.approx(len(SPEECH), abs=2500)
    assert compute_peak_correlation(actual, SPEECH) > 0.9


@pytest.mark.parametrize(("header", "frame"), [(b"#!AMR\n", b"\x3c" + bytes(31)), (b"#!AMR-WB\n", b"\x44" + bytes(60))])
def test_amr_frames_decode_to_20_ms(header, frame):
    assert len(decode_audio(header + frame * 100).channels[0]) == 32_000


def test_format_detection_ignores_extension_and_content_type(tmp_path):
    webm = LOSSY["webm"](SPEECH)
    (tmp_path / "speech.mp3").write_bytes(webm)
    expected = decode_audio(webm).channels[0]
    np.testing.assert_array_equal(decode_audio(tmp_path / "speech.mp3").channels[0], expected)
    np.testing.assert_array_equal(decode_audio(webm, content_type="audio/wav", sample_rate=8000).channels[0], expected)


@pytest.mark.parametrize(
    "format_name", ["wav", "wav-24", "flac", "aiff", "mp3", "opus", "webm", "mp4-fragments", "aac"]
)
def test_truncated_file_decodes_available_samples(format_name):
    speech = load_samples("john")[:128_000]
    content = FORMATS[format_name](speech)
    (actual,) = decode_audio(content[: len(content) * 2 // 3 | 1]).channels
    assert 0.45 < len(actual) / len(speech) < 0.75
    assert compute_peak_correlation(actual, speech[: len(actual)]) > 0.9


def test_decoding_continues_after_corrupt_packet():
    content = LOSSY["video-mp4"](SPEECH)
    offset = len(content) // 3
    (actual,) = decode_audio(content[:offset] + b"\xff" * 600 + content[offset + 600 :]).channels
    assert len(actual) > 0.85 * len(SPEECH)


def test_file_extension_is_not_a_format_hint(tmp_path):
    (tmp_path / "speech.amr").write_bytes(content := bytes([0x3C, *range(31)]) * 100)
    (tmp_path / "speech.flac").write_bytes(content)
    messages = set()
    for source in (content, *tmp_path.iterdir()):
        with pytest.raises(UnreadableAudio) as error:
            decode_audio(source)
        messages.add(str(error.value))
    assert len(messages) == 1


def test_concatenated_files_may_change_sample_rate_and_channel_count():
    content = encode_with_ffmpeg(SPEECH[::-1], "adts", "aac", 16_000) + encode_with_ffmpeg(
        make_stereo(SPEECH, SPEECH), "adts", "aac", 44_100, 96_000
    )
    (actual,) = decode_audio(content).channels
    assert len(actual) == pytest.approx(2 * len(SPEECH), abs=4000)
    assert compute_peak_correlation(actual[-len(SPEECH) - 1000 :], SPEECH) > 0.9


@pytest.mark.parametrize(
    ("content_type", "sample_rate", "encoder_arguments"),
    [
        ("audio/pcm;rate=16000", None, (16_000, "PCM_16", "RAW", "LITTLE")),
        ("audio/pcm", 44_100, (44_100, "PCM_16", "RAW", "LITTLE")),
        ('Audio/L16; Rate="48000"', None, (48_000, "PCM_16", "RAW", "BIG")),
        ("audio/PCMU", None, (8000, "ULAW", "RAW")),
        ("audio/PCMA;rate=16000", None, (16_000, "ALAW", "RAW")),
        ("audio/L16", None, (22_050, "PCM_16", "WAV")),  # a header takes precedence over content_type
    ],
)
def test_headerless_media_types_are_decoded(content_type, sample_rate, encoder_arguments):
    (actual,) = decode_audio(
        encode_with_soundfile(SPEECH, *encoder_arguments) + b"\0", content_type=content_type, sample_rate=sample_rate
    ).channels
    assert len(actual) == pytest.approx(len(SPEECH), abs=2)
    assert compute_peak_correlation(actual, SPEECH) > 0.98


def test_headerless_channels_are_deinterleaved():
    content = encode_with_soundfile(make_stereo(0 * SPEECH, SPEECH), format="RAW", endian="LITTLE")
    actual = decode_audio(content, content_type="audio/pcm;rate=16000;channels=2", channel=1).channels[0]
    np.testing.assert_allclose(actual, SPEECH, atol=1e-4)


@pytest.mark.parametrize(
    "parameters", ["", ";rate=fast", ";rate=100", ";rate=16000;channels=0", ";rate=1" + "0" * 5000]
)
def test_invalid_media_type_parameters_are_rejected(parameters):
    with pytest.raises(InvalidRequest, match=r"rate|channels"):
        decode_audio(bytes(1000), content_type="audio/pcm" + parameters)


def test_conflicting_sample_rates_are_rejected():
    with pytest.raises(InvalidRequest, match=r"8000 Hz.*16000 Hz"):
        decode_audio(bytes(1000), content_type="audio/pcm;rate=8000", sample_rate=16_000)


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"502 Bad Gateway\n",
        b'{"audio": null}',
        bytes(5000),
        encode_with_soundfile(SPEECH)[:44],
        encode_with_soundfile(SPEECH)[:30],
    ],
    ids=["empty", "text", "json", "zeros", "header", "half a header"],
)
def test_non_audio_content_is_rejected(content):
    with pytest.raises(UnreadableAudio):
        decode_audio(content)


@pytest.mark.parametrize(
    ("file_name", "playlist"),
    [
        ("list.ffconcat", "ffconcat version 1.0\nfile speech.aac\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\nspeech.aac\n#EXT-X-ENDLIST\n"),
    ],
    ids=["ffconcat", "m3u8"],
)
def test_playlists_are_not_followed(tmp_path, monkeypatch, file_name, playlist):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "speech.aac").write_bytes(LOSSY["aac"](SPEECH))
    path = tmp_path / file_name
    path.write_text(playlist)
    with av.open(path) as container:  # without the whitelists, FFmpeg follows this playlist
        assert next(container.decode(audio=0)).samples

    for source in (path, playlist.encode()):
        with pytest.raises(UnreadableAudio):
            decode_audio(source)
    # FFmpeg detects m3u8 only by its file name, which decode_audio hides. The whitelists must suffice without that.
    with open(path, "rb") as file, pytest.raises(UnreadableAudio):
        next(read_container_blocks(file, TimeRange(), ignore_wav_size=False))


@pytest.mark.parametrize(
    ("format", "codec"),
    [("mp3", "libmp3lame"), ("flac", "flac"), ("matroska", "libopus"), ("ipod", "aac"), ("wav", "pcm_s24le")],
)
def test_tags_with_invalid_utf8_do_not_affect_decoding(format, codec):
    content = encode_with_ffmpeg(SPEECH, format, codec, metadata={"title": "placeholder"})
    corrupt_content = content.replace(b"placeholder", b"caf\xe9 \xff\xfe\x80abc")
    assert corrupt_content != content
    np.testing.assert_array_equal(decode_audio(corrupt_content).channels, decode_audio(content).channels)


def test_codec_outside_whitelist_is_rejected():
    with pytest.raises(UnreadableAudio, match="supported codec"):
        decode_audio(encode_with_ffmpeg(SPEECH, "matroska", "wavpack"))


def test_video_without_audio_stream_is_rejected():
    file = io.BytesIO()
    with av.open(file, "w", "mp4") as container:
        stream = container.add_stream("mpeg4", 25, width=32, height=32)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))) + stream.encode())
    with pytest.raises(UnreadableAudio, match="no audio stream"):
        decode_audio(file.getvalue())


def test_missing_file_or_directory_is_rejected(tmp_path):
    for path in (tmp_path / "gone.wav", tmp_path):
        with pytest.raises(UnreadableAudio, match="cannot be read"):
            decode_audio(path)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(("format", "channels"), [("WAV", 1), ("AIFF", 2), ("WAV", 4)])
def test_non_finite_samples_are_rejected(value, format, channels):
    audio = make_stereo(*[SPEECH] * channels)
    audio[1000, -1] = value
    with pytest.raises(UnreadableAudio, match="NaN"):
        decode_audio(encode_with_soundfile(audio, subtype="FLOAT", format=format))


def corrupt_bytes(content, rng):
    data = bytearray(content)
    index = int(rng.integers(min(len(data), rng.choice([48, 400, len(data)]))))
    match rng.integers(5):
        case 0:
            del data[index:]
        case 1:
            del data[index : index + rng.integers(1, 200)]
        case 2:
            data[index : index + 4] = [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f"][rng.integers(3)]
        case 3:
            data[index] ^= 1 << rng.integers(8)
        case 4:
            for index in rng.integers(len(data), size=30):
                data[index] = rng.integers(256)
    return bytes(data)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format_name", FORMATS)
def test_corrupt_files_decode_or_raise_typed_error(format_name):
    rng = np.random.default_rng(0)
    content = FORMATS[format_name](SPEECH[:16_000])
    for _ in range(8):
        try:
            waveform = decode_audio(corrupt_bytes(content, rng))
        except TimbreError:
            continue
        assert all(np.abs(channel).max(initial=0) <= 1 for channel in waveform.channels)
        assert 0 <= waveform.clipping <= 1


def test_encode_flac_round_trips_exactly():
    decoded = decode_audio(encode_with_soundfile(SPEECH)).channels[0]
    np.testing.assert_array_equal(decode_audio(encode_flac(decoded)).channels[0], decoded)


def test_encode_flac_preserves_quiet_audio():
    assert compute_peak_correlation(decode_audio(encode_flac(SPEECH / 5000)).channels[0], SPEECH) > 0.99999


@pytest.mark.parametrize(
    ("encoding", "encoder_arguments"),
    [
        ("pcm", (16_000, "PCM_16", "RAW", "LITTLE")),
        ("L16", (44_100, "PCM_16", "RAW", "BIG")),
        ("mulaw", (8000, "ULAW", "RAW")),
        ("pcma", (8000, "ALAW", "RAW")),
        ("f32le", (48_000, "FLOAT", "RAW", "LITTLE")),
    ],
)
def test_pcm_stream_matches_file_for_any_frame_boundaries(encoding, encoder_arguments):
    content, stream = encode_with_soundfile(SPEECH, *encoder_arguments), PcmStream(encoding, encoder_arguments[0])
    boundaries = [0, 0, 1, *np.sort(np.random.default_rng(0).integers(1, len(content), 60)), len(content)]
    decoded_blocks = [
        stream.decode_frame(content[boundaries[n] : boundaries[n + 1]]) for n in range(len(boundaries) - 1)
    ]
    expected = decode_audio(encode_with_soundfile(SPEECH, *encoder_arguments[:2])).channels[0]
    np.testing.assert_allclose(np.concatenate([*decoded_blocks, stream.flush_samples()]), expected, atol=1e-3)


def test_pcm_stream_validates_options_and_samples():
    with pytest.raises(InvalidRequest, match="encoding"):
        PcmStream("opus", 48_000)
    with pytest.raises(InvalidRequest, match="rate"):
        PcmStream("pcm", 1)
    with pytest.raises(UnreadableAudio):
        PcmStream("f32le", 16_000).decode_frame(np.float32(np.nan).tobytes())


@pytest.mark.parametrize(("frequency_hz", "gain"), [(100, 1), (3400, 1), (7300, 1), (8100, 0), (15_000, 0)])
def test_resample_audio_preserves_passband_without_aliasing(frequency_hz, gain):
    tone = resample_audio(np.sin(2 * np.pi * frequency_hz * np.arange(44_100) / 44_100), 44_100, 16_000)
    expected = gain * np.sin(2 * np.pi * frequency_hz * np.arange(16_000) / 16_000)
    np.testing.assert_allclose(tone[1000:-1000], expected[1000:-1000], atol=2e-3)
