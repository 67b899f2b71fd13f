"""Amplitude scaling, DC offset, clipping and channel deduplication."""

import numpy as np
import pytest

from tests.support.audio import encode_with_ffmpeg, encode_with_soundfile, load_samples, synthesize_utterance
from tests.support.audio_formats import make_stereo
from timbre.audio import decode_audio
from timbre.errors import ChannelRequired, InvalidRequest

SPEECH, OTHER_SPEECH = load_samples("john")[:96_000], load_samples("cori")[:96_000]
NOISE = np.random.default_rng(0).normal(0, 1e-3, len(SPEECH))
SILENCE = np.zeros_like(SPEECH)


@pytest.mark.parametrize("scale", [1e-20, 1 / 32768, 32768, 2**31])
def test_float_samples_are_normalized_from_any_scale(scale):
    (actual,) = decode_audio(encode_with_soundfile(SPEECH * np.float32(scale), subtype="FLOAT")).channels
    assert 0.5 <= np.abs(actual).max() <= 1
    np.testing.assert_allclose(actual / np.abs(actual).max(), SPEECH / np.abs(SPEECH).max(), atol=1e-5)


@pytest.mark.parametrize("padding", [0, 16_000, 70 * 16_000])
def test_dc_offset_is_removed_except_from_zero_padding(padding):
    (actual,) = decode_audio(encode_with_soundfile(np.pad(SPEECH + 0.2, padding))).channels
    np.testing.assert_allclose(actual, np.pad(SPEECH, padding), atol=1e-3)


def test_dc_offset_is_removed_before_resampling():
    (actual,) = decode_audio(encode_with_soundfile(SPEECH + 0.2, 48_000)).channels
    np.testing.assert_allclose(
        actual[100:-100], decode_audio(encode_with_soundfile(SPEECH, 48_000)).channels[0][100:-100], atol=1e-3
    )


@pytest.mark.parametrize("transform", [np.positive, lambda x: x / 8, lambda x: np.pad(x, 200_000)])
def test_clipping_equals_fraction_of_samples_at_peak(transform):
    clipped = (SPEECH * 8).clip(-1, 1)
    actual = decode_audio(encode_with_soundfile(transform(clipped), subtype="FLOAT")).clipping
    assert actual == pytest.approx(np.mean(np.abs(clipped) == 1), rel=0.02)


def test_clipping_is_measured_before_resampling():
    clipped = (SPEECH * 8).clip(-1, 1)
    content = encode_with_soundfile(clipped, format="RAW", endian="LITTLE")
    actual = decode_audio(content, content_type="audio/pcm;rate=44100")
    assert actual.clipping == pytest.approx(np.mean(np.abs(clipped) == 1), rel=0.02)
    assert np.abs(actual.channels[0]).max() <= 1


@pytest.mark.parametrize("audio", [SPEECH / np.abs(SPEECH).max(), SILENCE, SILENCE + 0.1, NOISE / 30])
def test_normalized_speech_and_silence_have_no_clipping(audio):
    assert decode_audio(encode_with_soundfile(audio)).clipping == 0


@pytest.mark.parametrize(
    "second_channel",
    [
        SPEECH,
        -SPEECH,
        SPEECH / 20,
        np.roll(SPEECH, 200),
        SPEECH / 2 + 3 * NOISE,
        1.2 * SPEECH,
        SILENCE,
        SILENCE + 0.1,
        NOISE,
    ],
    ids=["same", "inverted", "quieter", "delayed", "noisier", "louder", "silent", "constant", "hiss"],
)
def test_duplicate_and_silent_channels_are_dropped(second_channel):
    for audio in (make_stereo(SPEECH, second_channel), make_stereo(second_channel, SPEECH)):
        (actual,) = decode_audio(encode_with_soundfile(audio)).channels
        assert np.abs(actual).sum() / np.abs(actual).max() == pytest.approx(
            np.abs(SPEECH).sum() / np.abs(SPEECH).max(), 0.02
        )


def test_lossy_duplicate_channel_is_dropped():
    assert (
        len(
            decode_audio(
                encode_with_ffmpeg(make_stereo(SPEECH, 0.6 * SPEECH), "mp3", "libmp3lame", 44_100, 64_000)
            ).channels
        )
        == 1
    )


BEEP = np.sin(np.arange(320_000) / 6) * (np.arange(320_000) % 48_000 < 16_000) * 0.8
FIRST_TURN, SECOND_TURN = np.concatenate([SPEECH, SILENCE]), np.concatenate([SILENCE, OTHER_SPEECH])


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (SPEECH, OTHER_SPEECH),
        (FIRST_TURN, SECOND_TURN),
        (FIRST_TURN, SECOND_TURN / 100),
        (FIRST_TURN + SECOND_TURN / 10, SECOND_TURN),
        (0.7 * FIRST_TURN + 0.3 * SECOND_TURN, 0.3 * FIRST_TURN + 0.7 * SECOND_TURN),
        (np.concatenate([BEEP, FIRST_TURN / 10]), np.concatenate([BEEP, SECOND_TURN / 10])),
        (np.pad(SPEECH, 1_000_000), np.pad(OTHER_SPEECH, 1_000_000)),
    ],
    ids=["overlapping", "alternating", "attenuated", "echo", "crosstalk", "ringback tone", "padded"],
)
def test_channels_with_different_speakers_are_preserved(left, right):
    content = encode_with_soundfile(make_stereo(left, right))
    for channel, expected in enumerate((left, right)):
        np.testing.assert_allclose(decode_audio(content).channels[channel], expected, atol=2e-3)
        np.testing.assert_allclose(decode_audio(content, channel=channel).channels[0], expected, atol=2e-3)


@pytest.mark.parametrize(
    "encode",
    [encode_with_soundfile, lambda audio: encode_with_ffmpeg(audio, "flac", "flac", 16_000)],
    ids=["wav", "flac"],
)
def test_multichannel_file_keeps_only_distinct_channels(encode):
    actual = decode_audio(
        encode(make_stereo(SILENCE, SPEECH, SPEECH / 30, NOISE, -OTHER_SPEECH / 30, OTHER_SPEECH, SILENCE, SILENCE))
    ).channels
    np.testing.assert_allclose(actual, [SPEECH, OTHER_SPEECH], atol=1e-3)


def test_silent_multichannel_file_decodes_to_one_channel():
    for count in (2, 6):
        (actual,) = decode_audio(encode_with_soundfile(make_stereo(*[SILENCE] * count))).channels
        assert len(actual) == len(SILENCE) and not actual.any()


def test_too_many_distinct_channels_require_channel_option():
    content = encode_with_soundfile(
        make_stereo(*(synthesize_utterance(speaker, 0, 2)[:30_000] for speaker in range(20)))
    )
    with pytest.raises(ChannelRequired, match="20 channels"):
        decode_audio(content)
    assert len(decode_audio(content, channel=19).channels) == 1


@pytest.mark.parametrize("channel", [-1, 2])
def test_out_of_range_channel_is_rejected(channel):
    with pytest.raises(InvalidRequest, match="has 2"):
        decode_audio(encode_with_soundfile(make_stereo(SPEECH, OTHER_SPEECH)), channel=channel)
