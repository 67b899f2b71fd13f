import io

import numpy as np
import pytest
import soundfile

from tests.support.audio import encode_with_soundfile, load_samples
from tests.support.audio_formats import FORMATS
from timbre.audio import containers, decode_audio
from timbre.errors import AudioTooLong, InvalidRequest, NotEnoughSpeech, UnreadableAudio


def make_silence(seconds, format, sample_rate=8000, channels=1):
    file = io.BytesIO()
    soundfile.write(file, np.zeros((seconds * sample_rate, channels), np.int16), sample_rate, format=format)
    return file.getvalue()


def replace_flac_sample_count(flac, count):
    """Replace the 36-bit sample count in the STREAMINFO block."""
    field = int.from_bytes(flac[21:26]) >> 36 << 36 | count
    return flac[:21] + field.to_bytes(5) + flac[26:]


@pytest.mark.parametrize("format", ["WAV", "FLAC"])
def test_duration_limit_is_600_seconds(format):
    assert len(decode_audio(make_silence(600, format)).channels[0]) == 600 * 16_000
    with pytest.raises(AudioTooLong, match="600 s"):
        decode_audio(make_silence(601, format))


@pytest.mark.parametrize("declared_count", [0, 8000])
def test_long_file_with_wrong_declared_length_is_rejected_early(declared_count, monkeypatch):
    blocks = []
    monkeypatch.setattr(
        containers, "convert_to_float", lambda planes: blocks.append(planes) or planes.astype(np.float32)
    )
    with pytest.raises(AudioTooLong):
        decode_audio(replace_flac_sample_count(make_silence(1800, "FLAC"), declared_count))
    assert sum(block.size for block in blocks) < 200 * 8000


def test_short_file_with_wrong_declared_length_is_decoded():
    assert (
        len(decode_audio(replace_flac_sample_count(make_silence(200, "FLAC"), 8000 * 36_000)).channels[0])
        == 200 * 16_000
    )


def test_sample_limit_counts_all_channels(monkeypatch):
    monkeypatch.setattr("timbre.audio.limits.MAX_SAMPLES", 100_000)
    for format in ("WAV", "FLAC"):
        with pytest.raises(AudioTooLong, match="channels"):
            decode_audio(make_silence(2, format, channels=8))


@pytest.mark.parametrize("format", ["WAV", "AIFF"])
@pytest.mark.parametrize("sample_rate", [4000, 384_000])
def test_unsupported_sample_rate_is_named_in_error(format, sample_rate):
    with pytest.raises(UnreadableAudio, match=f"{sample_rate} Hz"):
        decode_audio(make_silence(1, format, sample_rate))


@pytest.mark.parametrize(
    "format_name", ["wav", "wav-size-zero", "flac", "sphere", "g721", "gsm", "mp3", "opus", "webm", "video-mp4"]
)
def test_start_and_end_select_time_range(format_name):
    content = FORMATS[format_name](load_samples("john"))
    full_samples = decode_audio(content).channels[0]
    for start, end in [(None, 2.5), (1.25, 4), (13.5, 16), (18, None), (18, 5000)]:
        actual = decode_audio(content, start=start, end=end).channels[0]
        expected = full_samples[round((start or 0) * 16_000) : end and round(end * 16_000)]
        assert len(actual) == pytest.approx(len(expected), abs=20)
        envelopes = [np.abs(audio[:32_000]).reshape(-1, 160).mean(axis=1) for audio in (actual, expected)]
        assert np.corrcoef(envelopes)[0, 1] > 0.98
    with pytest.raises(NotEnoughSpeech, match="ends before start"):
        decode_audio(content, start=25)


@pytest.mark.parametrize("format", ["WAV", "FLAC"])
def test_duration_limit_applies_to_selected_time_range(format):
    content = make_silence(1000, format)
    assert len(decode_audio(content, start=800).channels[0]) == 200 * 16_000
    assert len(decode_audio(content, start=5, end=10).channels[0]) == 5 * 16_000


@pytest.mark.parametrize(("start", "end"), [(-1, None), (2, 2), (3, 1), (np.nan, None), (0, np.nan), (1e300, None)])
def test_invalid_time_range_is_rejected(start, end):
    with pytest.raises(InvalidRequest, match="start"):
        decode_audio(encode_with_soundfile(load_samples("john", "sample-1")), start=start, end=end)
