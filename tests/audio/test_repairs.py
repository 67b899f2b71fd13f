"""Capture defects: wrong encodings and poor upsampling."""

import io

import numpy as np
import pytest
import soundfile
from scipy import signal

from tests.support.audio import SPEAKERS, encode_with_ffmpeg, encode_with_soundfile, load_samples
from tests.support.audio_formats import LOSSY, make_stereo
from timbre.audio import assembly, decode_audio, resample_audio
from timbre.core.telephone import simulate_telephone_channel
from timbre.errors import InvalidRequest, UnreadableAudio

SPEECH = load_samples("john")[:64_000]
CALL = resample_audio(simulate_telephone_channel(SPEECH, np.random.default_rng(0)), 16_000, 8000)


def write_samples(samples, sample_rate, subtype="PCM_16", format="WAV", endian="FILE"):
    """Encode `samples` without resampling."""
    file = io.BytesIO()
    soundfile.write(file, samples, sample_rate, subtype, endian, format)
    return file.getvalue()


def mislabel_wav(samples, actual_subtype, declared_subtype):
    """Return an 8 kHz WAV file with the bytes of `actual_subtype` under the header of `declared_subtype`."""
    content = write_samples(samples, 8000, actual_subtype, "RAW", "LITTLE")
    sample_bytes = {"PCM_16": 2, "PCM_32": 4}.get(declared_subtype, 1)
    return write_samples(np.zeros(len(content) // sample_bytes), 8000, declared_subtype)[: -len(content)] + content


def interpolate_linearly(samples, factor):
    return np.interp(np.arange(int(factor * len(samples))) / factor, np.arange(len(samples)), samples)


def compute_error_db(actual, expected):
    return 20 * np.log10(np.linalg.norm(actual - expected) / np.linalg.norm(expected) + 1e-12)


@pytest.mark.parametrize(
    ("actual", "declared"), [("ULAW", "PCM_U8"), ("ALAW", "PCM_U8"), ("PCM_S8", "PCM_U8"), ("ULAW", "ALAW")]
)
def test_wrong_8_bit_encoding_is_repaired(actual, declared):
    expected = decode_audio(write_samples(CALL, 8000, actual, "AU")).channels
    np.testing.assert_array_equal(decode_audio(mislabel_wav(CALL, actual, declared)).channels, expected)


@pytest.mark.parametrize(
    ("actual", "declared", "message"),
    [
        ("ULAW", "PCM_16", "declared as 16-bit PCM but are encoded as mu-law"),
        ("PCM_16", "PCM_U8", "declared as 8-bit PCM but are encoded as 16-bit PCM"),
        ("FLOAT", "PCM_16", "encoded as 32-bit float"),
        ("PCM_24", "PCM_16", "encoded as 24-bit PCM"),
        ("ALAW", "ULAW", "declared as mu-law but are encoded as A-law"),
    ],
)
def test_unrepairable_encoding_is_named_in_error(actual, declared, message):
    with pytest.raises(UnreadableAudio, match=message):
        decode_audio(mislabel_wav(CALL, actual, declared))


@pytest.mark.parametrize(
    ("content_type", "subtype", "endian", "prefix"),
    [
        ("audio/l16", "PCM_16", "LITTLE", b""),
        ("audio/pcm", "PCM_16", "BIG", b""),
        ("audio/pcm", "PCM_16", "LITTLE", b"\0"),
        ("audio/pcm;bits=32", "FLOAT", "LITTLE", b""),
        ("audio/l16;endianness=little-endian", "PCM_16", "LITTLE", b""),
        ("audio/pcm;bits=24;endian=big", "PCM_24", "BIG", b""),
        ("audio/pcm;bits=32", "PCM_32", "LITTLE", b""),
        ("audio/pcm;encoding=float;bits=64", "DOUBLE", "LITTLE", b""),
        ("audio/pcm;format=f32le", "FLOAT", "LITTLE", b""),
    ],
)
def test_headerless_sample_format_is_declared_or_detected(content_type, subtype, endian, prefix):
    content = prefix + write_samples(SPEECH, 16_000, subtype, "RAW", endian)
    (actual,) = decode_audio(content, content_type=content_type, sample_rate=16_000).channels
    np.testing.assert_allclose(actual[: len(SPEECH) - 1], SPEECH[:-1], atol=1e-3)


@pytest.mark.parametrize("name", ["bits", "endianness"])
def test_unsupported_media_type_parameter_value_is_rejected(name):
    with pytest.raises(InvalidRequest, match=name):
        decode_audio(bytes(1000), content_type=f"audio/pcm;rate=16000;{name}=12")


@pytest.mark.parametrize(
    ("upsampled", "sample_rate", "max_error_db"),
    [
        pytest.param(np.repeat(CALL, 2), 16_000, -60, id="repetition"),
        pytest.param(np.repeat(CALL, 6), 48_000, -60, id="repetition to 48 kHz"),
        pytest.param(interpolate_linearly(CALL, 2), 16_000, -60, id="linear"),
        pytest.param(interpolate_linearly(CALL, 6), 48_000, -60, id="linear to 48 kHz"),
        pytest.param(interpolate_linearly(CALL, 44_100 / 8000), 44_100, -25, id="linear to 44.1 kHz"),
        pytest.param(signal.resample_poly(CALL, 2, 1, window=("kaiser", 8.0)), 16_000, -50, id="short filter"),
        pytest.param(signal.upfirdn([1], np.append(CALL, 0), 2)[:-1], 16_000, -60, id="zero insertion"),
    ],
)
def test_poorly_upsampled_audio_decodes_like_8_khz_original(upsampled, sample_rate, max_error_db):
    (expected,) = decode_audio(write_samples(CALL, 8000)).channels
    (actual,) = decode_audio(write_samples(upsampled, sample_rate)).channels
    assert compute_error_db(actual, expected) < max_error_db


def test_only_upsampled_channel_is_repaired():
    wideband = load_samples("cori")[: len(SPEECH)]
    left, right = decode_audio(write_samples(make_stereo(wideband, interpolate_linearly(CALL, 2)), 16_000)).channels
    assert compute_error_db(left, wideband) < -40
    assert compute_error_db(right, resample_audio(CALL, 8000, 16_000)) < -40


@pytest.mark.parametrize("sample_rate", [8000, 16_000, 44_100])
def test_stereo_labeled_as_mono_is_rejected(sample_rate):
    interleaved = np.repeat(resample_audio(SPEECH, 16_000, sample_rate), 2)
    with pytest.raises(UnreadableAudio, match="stereo audio is labeled as mono"):
        decode_audio(write_samples(interleaved, sample_rate))


@pytest.mark.parametrize("speaker_name", SPEAKERS)
def test_correctly_labeled_audio_is_not_modified(speaker_name, monkeypatch):
    speech = load_samples(speaker_name, "sample-1")
    files = [LOSSY[name](speech) for name in ("wav-8-bit", "mu-law", "a-law", "gsm", "g722")]
    files += [encode_with_ffmpeg(speech, sample_rate=8000, bit_rate=12_000)]
    files += [encode_with_soundfile(samples) for samples in (speech, (50 * speech).clip(-1, 1))]
    actual = [decode_audio(content).channels for content in files]

    monkeypatch.setattr(assembly, "repair_mislabeled_block", lambda block: block)
    monkeypatch.setattr(assembly, "decimate_block", lambda block, rate: block)

    np.testing.assert_equal(actual, [decode_audio(content).channels for content in files])


@pytest.mark.parametrize("subtype", ["PCM_U8", "ULAW", "PCM_16", "PCM_24", "FLOAT"])
def test_speech_in_loud_noise_is_not_treated_as_mislabeled(subtype):
    noisy = (SPEECH + np.random.default_rng(0).normal(0, 0.25, len(SPEECH))).clip(-0.9, 0.9)
    np.testing.assert_allclose(decode_audio(write_samples(noisy, 16_000, subtype)).channels[0], noisy, atol=0.03)
