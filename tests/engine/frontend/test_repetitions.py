import numpy as np
import pytest

from tests.support.audio import PROBE_NAMES, SPEAKERS, load_samples
from tests.support.audio_formats import LOSSY
from timbre.audio import decode_audio, resample_audio
from timbre.core.spectrum import SAMPLE_RATE
from timbre.core.waveform import Waveform
from timbre.engine.frontend.channels import MOST_SPEECH, select_channel
from timbre.engine.frontend.repetitions import exclude_repetitions
from timbre.errors import NotEnoughSpeech

COPY_TRANSFORMS = {
    "exact": lambda clip, rng: clip,
    "gap": lambda clip, rng: np.pad(clip, (0, rng.integers(8000))),
    "trim": lambda clip, rng: clip[rng.integers(800) :],
    "gain-and-polarity": lambda clip, rng: clip * rng.uniform(0.3, 1) * rng.choice([-1, 1]),
    "noise": lambda clip, rng: clip + rng.normal(0, 0.1 * clip.std(), len(clip)),
}


def get_clip(seconds, name="sample-1"):
    samples = load_samples("john", name)
    return samples[np.abs(samples[:SAMPLE_RATE]).argmax() :][: round(seconds * SAMPLE_RATE)]


def measure_speech_seconds(model, samples):
    return select_channel(Waveform((samples.astype(np.float32),)), model.detector, MOST_SPEECH).quality.speech_seconds


@pytest.mark.parametrize("transform_name", COPY_TRANSFORMS)
@pytest.mark.parametrize(("clip_seconds", "copy_count"), [(0.5, 12), (3, 2), (3, 8)])
def test_speech_duration_excludes_looped_copies(model, transform_name, clip_seconds, copy_count):
    clip, rng = get_clip(clip_seconds), np.random.default_rng(0)
    loop = np.concatenate([COPY_TRANSFORMS[transform_name](clip, rng) for _ in range(copy_count)])
    assert measure_speech_seconds(model, loop) == pytest.approx(measure_speech_seconds(model, clip), abs=0.3)


@pytest.mark.parametrize("format_name", ["mu-law", "gsm", "mp3", "opus"])
def test_speech_duration_excludes_looped_copies_after_lossy_encoding(model, format_name):
    clip = get_clip(1.5003)
    (loop,) = decode_audio(LOSSY[format_name](np.tile(clip, 6))).channels
    assert measure_speech_seconds(model, loop) == pytest.approx(measure_speech_seconds(model, clip), abs=0.3)


def test_speech_duration_excludes_attenuated_copy(model):
    clip = get_clip(3)
    loop = np.concatenate([clip, 0.1 * clip])
    assert measure_speech_seconds(model, loop) == pytest.approx(measure_speech_seconds(model, clip), abs=0.3)


def test_speech_between_two_loops_is_kept(model):
    first_clip, other_speech, second_clip = (get_clip(2, name) for name in PROBE_NAMES[:3])
    expected = measure_speech_seconds(model, np.concatenate([first_clip, other_speech, second_clip]))
    samples = np.concatenate([np.tile(first_clip, 3), other_speech, np.tile(second_clip, 3)])
    assert measure_speech_seconds(model, samples) == pytest.approx(expected, abs=0.4)


def test_looped_probe_score_matches_original_score(model):
    template, clip = model.enroll_speaker([Waveform((load_samples("john"),))]), get_clip(2)
    single, looped = (model.verify_speaker(template, Waveform((np.tile(clip, count),))) for count in (1, 8))
    assert (looped.score, looped.threshold) == pytest.approx((single.score, single.threshold), abs=0.5)
    with pytest.raises(NotEnoughSpeech):
        model.verify_speaker(template, Waveform((np.tile(get_clip(0.5), 12),)))


@pytest.mark.parametrize("speaker_name", SPEAKERS)
@pytest.mark.parametrize("background_name", ["none", "hum", "looped-speech"])
def test_distinct_speech_is_unchanged(model, speaker_name, background_name):
    speech = np.concatenate([load_samples(speaker_name, name) for name in ("enroll", *PROBE_NAMES)])
    period = {"none": np.zeros(1), "hum": np.repeat([0.1, -0.1], 160), "looped-speech": get_clip(1)[::-1]}
    background = np.resize(period[background_name], len(speech))
    samples = speech + background * 0.5 * speech.std() / max(background.std(), 1e-9)
    utterance = model.detector.detect_speech(samples.astype(np.float32))
    assert exclude_repetitions(utterance) is utterance


def test_repeated_words_with_natural_variation_are_unchanged(model):
    word = get_clip(0.6)
    words = [resample_audio(word, SAMPLE_RATE * speed, SAMPLE_RATE) for speed in (1, 1.02, 0.98, 1.04, 0.96)]
    utterance = model.detector.detect_speech(np.concatenate(words))
    assert exclude_repetitions(utterance) is utterance
