from dataclasses import astuple, replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import signal

from tests.support.audio import SPEAKERS, encode_with_ffmpeg, encode_with_soundfile, load_samples
from timbre.audio import decode_audio
from timbre.bundles import load_detector
from timbre.core.spectrum import SAMPLE_RATE
from timbre.training.detector.synthesis import SYNTHESIZERS

DETECTOR = load_detector()
TIMES = np.arange(10 * SAMPLE_RATE) / SAMPLE_RATE


def detect_speech(samples, clipping=0.0):
    return DETECTOR.detect_speech(np.asarray(samples, np.float32), clipping)


def make_sines(*frequencies_hz):
    return sum(np.sin(2 * np.pi * frequency_hz * TIMES) for frequency_hz in frequencies_hz) / 10


def make_white_noise(sample_count):
    return np.random.default_rng(0).normal(size=sample_count)


def add_noise(samples, snr_db, noise=None):
    noise = make_white_noise(len(samples)) if noise is None else noise[: len(samples)]
    return samples + noise * samples.std() / noise.std() * 10 ** (-snr_db / 20)


def make_melody():
    semitones = np.random.default_rng(0).choice([0, 2, 4, 5, 7, 9, 12], 40)[(4 * TIMES).astype(int)]
    phase = 2 * np.pi * np.cumsum(220 * 2 ** (semitones / 12) * (1 + 0.01 * np.sin(35 * TIMES))) / SAMPLE_RATE
    return sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 9)) * np.exp(-6 * (TIMES % 0.25)) / 5


def transcode_to_mulaw(samples):
    return decode_audio(encode_with_soundfile(samples, 8000, "ULAW")).channels[0]


def pad_with_noise(samples, leading_count):
    padded = np.pad(samples, (leading_count, SAMPLE_RATE))
    return np.where(padded == 0, 1e-5 * make_white_noise(len(padded)), padded)


NONSPEECH_GENERATORS = {
    "white noise": lambda: make_white_noise(len(TIMES)) / 10,
    "noise bursts": lambda: make_white_noise(len(TIMES)) / 10 * (TIMES % 0.3 < 0.15),
    "brown noise": lambda: signal.lfilter([0.01], [1, -0.99], make_white_noise(len(TIMES))),
    "mains hum": lambda: make_sines(50, 100, 150, 250),
    "sawtooth": lambda: signal.sawtooth(2 * np.pi * 120 * TIMES) / 5,
    "ringback": lambda: make_sines(440, 480) * (TIMES % 6 < 2),
    "dtmf": lambda: np.where(TIMES % 0.6 < 0.3, make_sines(697, 1209), make_sines(852, 1477)) * (TIMES % 0.3 < 0.2),
    "chirp": lambda: signal.chirp(TIMES, 100, 10, 6000) / 5,
    "clicks": lambda: 0.5 * (np.arange(len(TIMES)) % 4000 == 0),
    "melody": make_melody,
}


@pytest.mark.parametrize("kind", NONSPEECH_GENERATORS)
def test_detect_speech_finds_no_speech_in_nonspeech_audio(kind):
    samples = NONSPEECH_GENERATORS[kind]()
    assert detect_speech(samples).quality.speech_seconds == 0
    assert detect_speech(np.tile(transcode_to_mulaw(samples), 6)).quality.speech_seconds == 0


def test_detect_speech_rejects_unseen_synthetic_sounds():
    rng = np.random.default_rng(99)
    utterances = (detect_speech(np.tile(synthesize(rng), 3)) for synthesize in SYNTHESIZERS * 7)
    assert sum(utterance.quality.speech_seconds >= 1 for utterance in utterances) <= 1


def test_detect_speech_rejects_recorded_noise_looped_for_one_minute(shared):
    speech_seconds = {
        path.name: detect_speech(np.resize(decode_audio(path).channels[0], 60 * SAMPLE_RATE)).quality.speech_seconds
        for path in (shared / "speech/noise/test").iterdir()
    }
    assert speech_seconds
    assert [name for name, seconds in speech_seconds.items() if seconds >= 1] == []


@pytest.mark.parametrize("sample_count", [0, 1, 399, 400, 560, 720, 880, 1040, 5000])
@pytest.mark.parametrize(
    "make_samples", [np.zeros, np.ones, make_white_noise, lambda count: 1e-20 * make_white_noise(count)]
)
@pytest.mark.filterwarnings("error")
def test_detect_speech_handles_short_and_empty_input(sample_count, make_samples):
    utterance = detect_speech(make_samples(sample_count), 0.25)
    assert len(utterance.speech_mask) == len(utterance.power_spectrum)
    assert astuple(utterance.quality) == (0, -10, 0, 0.25)


@pytest.mark.parametrize("speaker", SPEAKERS)
def test_detect_speech_tolerates_noise_reverberation_and_codecs(speaker):
    samples = load_samples(speaker, "sample-1")
    impulse_response = np.append(20, make_white_noise(SAMPLE_RATE // 2) * np.exp(-14 * TIMES[: SAMPLE_RATE // 2]))
    clean_mask = detect_speech(samples).speech_mask
    assert clean_mask.mean() > 0.75
    for degraded in (
        add_noise(samples, 5),
        add_noise(samples, 5, NONSPEECH_GENERATORS["brown noise"]()),
        add_noise(samples, 5, make_melody()),
        signal.fftconvolve(samples, impulse_response / 100),
        decode_audio(encode_with_soundfile(samples, 8000, "GSM610")).channels[0],
    ):
        assert detect_speech(degraded).speech_mask[: len(clean_mask)][clean_mask].mean() > 0.85


@pytest.mark.parametrize("kind", NONSPEECH_GENERATORS)
def test_detect_speech_locates_speech_between_nonspeech_audio(kind):
    samples, nonspeech = load_samples("john", "sample-2"), NONSPEECH_GENERATORS[kind]()
    segments = detect_speech(np.concatenate([nonspeech, samples, nonspeech])).get_segments()
    assert segments[0][0] == pytest.approx(10, abs=0.6)
    assert segments[-1][1] == pytest.approx(10 + len(samples) / SAMPLE_RATE, abs=0.6)


@pytest.mark.parametrize("speaker", SPEAKERS)
def test_detect_speech_measures_duration_of_single_word(speaker):
    samples = load_samples(speaker, "sample-1")
    word = samples[int(detect_speech(samples).get_segments()[0][0] * SAMPLE_RATE) :][: SAMPLE_RATE // 2]
    assert detect_speech(np.pad(word, SAMPLE_RATE)).quality.speech_seconds == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("speaker", SPEAKERS)
@pytest.mark.parametrize(
    ("transform", "frame_shift"),
    [
        (lambda samples: samples / 1000, 0),
        (lambda samples: samples + 0.2, 0),
        (lambda samples: np.pad(samples, 160 * 2001), 2001),
        (lambda samples: pad_with_noise(samples, 160 * 302), 302),
    ],
    ids=["gain", "dc offset", "zero padding", "noise padding"],
)
def test_detect_speech_is_invariant_to_gain_offset_and_padding(speaker, transform, frame_shift):
    expected = detect_speech(load_samples(speaker, "sample-3"))
    actual = detect_speech(transform(expected.samples))
    assert np.count_nonzero(actual.speech_mask[frame_shift:][: len(expected.speech_mask)] != expected.speech_mask) <= 2
    assert actual.quality.speech_seconds == pytest.approx(expected.quality.speech_seconds, abs=0.035)
    assert actual.quality.snr_db == pytest.approx(expected.quality.snr_db, abs=0.5)
    assert actual.quality.bandwidth_hz == expected.quality.bandwidth_hz


@pytest.mark.parametrize("speaker", SPEAKERS)
@pytest.mark.parametrize("snr_db", [5, 10, 20])
def test_estimate_snr_is_accurate_with_and_without_pauses(speaker, snr_db):
    samples = load_samples(speaker)
    frames = samples[: len(samples) // 160 * 160].reshape(-1, 160)
    continuous_speech = frames[np.flatnonzero(detect_speech(samples).speech_mask) + 1].ravel()
    for speech in (samples, continuous_speech):
        assert detect_speech(add_noise(speech, snr_db)).quality.snr_db == pytest.approx(snr_db, abs=2.5)


@pytest.mark.parametrize("speaker", SPEAKERS)
@pytest.mark.parametrize(
    "transform",
    [
        transcode_to_mulaw,
        lambda samples: signal.resample_poly(signal.resample_poly(samples, 1, 2), 2, 1),
        lambda samples: np.repeat(transcode_to_mulaw(samples)[::2], 2),
        lambda samples: np.convolve(np.repeat(transcode_to_mulaw(samples)[::2], 2), [0.5, 0.5]),
        lambda samples: np.round(transcode_to_mulaw(samples) * 128) / 128,
        lambda samples: decode_audio(encode_with_ffmpeg(transcode_to_mulaw(samples), bit_rate=20_000)).channels[0],
    ],
    ids=["long filter", "short filter", "repeated", "interpolated", "8 bits", "opus"],
)
def test_estimate_bandwidth_detects_upsampled_telephone_audio(speaker, transform):
    assert 3000 <= detect_speech(transform(load_samples(speaker, "sample-1"))).quality.bandwidth_hz <= 4000


@pytest.mark.parametrize("speaker", SPEAKERS)
def test_estimate_bandwidth_ignores_gradual_rolloff_and_noise(speaker):
    samples = load_samples(speaker, "sample-1")
    lowpassed = signal.sosfilt(signal.butter(2, 1500, fs=SAMPLE_RATE, output="sos"), samples)
    for wideband in (samples, lowpassed, add_noise(samples, 5), add_noise(samples, 20)):
        assert detect_speech(wideband).quality.bandwidth_hz > 7000


def test_estimate_bandwidth_returns_nyquist_frequency_of_source():
    samples = decode_audio(encode_with_soundfile(load_samples("cori", "sample-1"), 12_000)).channels[0]
    assert detect_speech(samples).quality.bandwidth_hz == pytest.approx(6000, abs=250)


@pytest.mark.parametrize(
    ("first_logit", "second_logit", "second_start", "segment_count"),
    [(0.5, 0.5, 60, 0), (5, 0.5, 60, 2), (5, 0.5, 150, 1), (5, -0.5, 60, 1)],
    ids=["uncertain only", "uncertain near clear", "uncertain far from clear", "negative near clear"],
)
def test_detect_speech_accepts_uncertain_interval_only_near_clear_speech(
    first_logit, second_logit, second_start, segment_count
):
    def compute_logits(inputs):
        logits = np.full(len(inputs), -9.0)
        logits[20:50], logits[second_start : second_start + 30] = first_logit, second_logit
        return logits

    detector = replace(DETECTOR, network=SimpleNamespace(context_frames=0, compute_logits=compute_logits))
    assert len(detector.detect_speech(make_white_noise(len(TIMES)).astype(np.float32)).get_segments()) == segment_count


@pytest.mark.parametrize(("fricative_count", "expected_hz"), [(0, 4000), (3, 8000)])
def test_estimate_bandwidth_treats_flat_floor_as_wideband_only_with_fricatives(fricative_count, expected_hz):
    power_spectrum = np.random.default_rng(0).uniform(0.9, 1.1, (100, 257))
    power_spectrum[fricative_count:, 128:] *= 0.01
    assert DETECTOR.bandwidth_estimator.estimate_bandwidth(power_spectrum, np.ones(100, bool)) == expected_hz
