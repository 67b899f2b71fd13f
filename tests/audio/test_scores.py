"""Scores of the shipped model are invariant to the encoding of a recording."""

import numpy as np
import pytest

from tests.support.audio import SPEAKERS, encode_with_soundfile, load_samples
from tests.support.audio_formats import LOSSY, make_stereo
from timbre.audio import decode_audio, encode_flac
from timbre.errors import ChannelRequired, NotEnoughSpeech

TRANSPARENT_ENCODERS = {
    "30 dB down": lambda x: encode_with_soundfile(x / 32, subtype="PCM_24"),
    "floats at 16-bit scale": lambda x: encode_with_soundfile(x * 32768, subtype="FLOAT"),
    "inverted": lambda x: encode_with_soundfile(-x),
    "offset": lambda x: encode_with_soundfile(x + 0.2),
    "padded": lambda x: encode_with_soundfile(np.pad(x, 20 * 16_000)),
    "padded off the frame grid": lambda x: encode_with_soundfile(np.pad(x, 12_345)),
    "offset and padded": lambda x: encode_with_soundfile(np.pad(x + 0.2, 32_000), 48_000),
    "24 bits": lambda x: encode_with_soundfile(x, subtype="PCM_24"),
    **{f"{rate} Hz": lambda x, rate=rate: encode_with_soundfile(x, rate) for rate in (22_050, 44_100, 48_000, 192_000)},
    "opposite channels": lambda x: encode_with_soundfile(make_stereo(x, -x)),
    "one silent channel": lambda x: encode_with_soundfile(make_stereo(0 * x, x)),
    "stored": encode_flac,
}


@pytest.fixture(scope="module", params=SPEAKERS)
def speaker(request, model):
    """A probe, and a function that returns an upload's score and threshold against the same speaker's template."""
    template = model.enroll_speaker([decode_audio(encode_with_soundfile(load_samples(request.param)))])

    def score_upload(content):
        return model.score_trial(template, model.extract_embedding(decode_audio(content)), 0.01)

    return decode_audio(encode_with_soundfile(load_samples(request.param, "sample-2"))).channels[0], score_upload


@pytest.mark.parametrize("format_name", TRANSPARENT_ENCODERS)
def test_score_is_invariant_to_transparent_encoding(speaker, format_name):
    probe, score_upload = speaker
    expected = score_upload(encode_with_soundfile(probe)).score
    assert score_upload(TRANSPARENT_ENCODERS[format_name](probe)).score == pytest.approx(expected, abs=0.5, rel=0.05)


@pytest.mark.parametrize("format_name", ["wav-8-bit", "mp3", "webm", "mp4-fragments"])
def test_lossy_target_probe_is_accepted(speaker, format_name):
    probe, score_upload = speaker
    trial_score = score_upload(LOSSY[format_name](probe))
    assert trial_score.score >= trial_score.threshold


@pytest.mark.parametrize("format_name", ["mu-law", "a-law", "gsm"])
def test_telephone_target_probe_outscores_impostors(speaker, format_name):
    probe, score_upload = speaker
    target_score = score_upload(LOSSY[format_name](probe)).score
    is_outscored = [
        target_score > score_upload(LOSSY[format_name](load_samples(speaker_name, "sample-2"))).score + 1
        for speaker_name in SPEAKERS
    ]
    assert target_score > 0 and sum(is_outscored) == len(SPEAKERS) - 1


def test_two_speaker_stereo_requires_channel_option(model):
    left, right = load_samples("john", "sample-1"), load_samples("cori", "sample-1")
    call = encode_with_soundfile(make_stereo(np.pad(left, (0, len(right))), np.pad(right, (len(left), 0))), 8000)
    with pytest.raises(ChannelRequired):
        model.extract_embedding(decode_audio(call))
    assert model.extract_embedding(decode_audio(call, channel=1)).quality.speech_seconds > 2


@pytest.mark.parametrize("audio", [np.zeros(48_000), np.full(48_000, 0.1), np.full(1, 0.5), np.ones((10, 2)) / 2])
def test_silent_or_tiny_audio_raises_not_enough_speech(model, audio):
    with pytest.raises(NotEnoughSpeech):
        model.extract_embedding(decode_audio(encode_with_soundfile(audio, 48_000)))
