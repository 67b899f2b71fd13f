"""Synthesizes non-speech signals, because a few dozen recorded noises are too little training data."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy import fft

from timbre.core.arrays import Floats
from timbre.core.spectrum import SAMPLE_RATE
from timbre.training.data.augmentation import perturb_speed
from timbre.training.detector.sampling import sample_contour, sample_item, sample_log_uniform

_SAMPLE_COUNT = 4 * SAMPLE_RATE
_WAVETABLE_SIZE = 2048
_DTMF_FREQUENCIES_HZ = ((697, 770, 852, 941), (1209, 1336, 1477, 1633))
_CALL_PROGRESS_FREQUENCIES_HZ = (
    (440, 480),
    (400, 450),
    (425,),
    (350, 440),
    (480, 620),
    (400,),
    (1100,),
    (2100,),
    (1000,),
)
_SCALES = ((0, 2, 4, 5, 7, 9, 11), (0, 2, 3, 5, 7, 8, 10), (0, 2, 4, 7, 9), tuple(range(12)))


def normalize_rms(samples: Floats) -> Floats:
    return samples / (np.sqrt(np.mean(samples**2)) + 1e-12)


def _apply_random_resonances(rng: Generator, samples: Floats) -> Floats:
    """Filter with a random spectral tilt and up to four resonances, and normalize the RMS."""
    size = fft.next_fast_len(len(samples), real=True)
    frequencies_hz = fft.rfftfreq(size, 1 / SAMPLE_RATE).astype(np.float32)
    gain = (1 + frequencies_hz / sample_log_uniform(rng, 50, 3000)) ** rng.uniform(-2, 0.7)
    for _ in range(rng.integers(5)):
        center_hz = sample_log_uniform(rng, 200, 5000)
        peak_gain, half_width_hz = sample_log_uniform(rng, 1, 20), center_hz * rng.uniform(0.03, 0.25)
        gain *= 1 + peak_gain / (1 + ((frequencies_hz - center_hz) / half_width_hz) ** 2)
    return normalize_rms(fft.irfft(fft.rfft(samples.astype(np.float32), size) * gain, size)[: len(samples)])


def _build_time_axis(length: int) -> Floats:
    return np.arange(length) / SAMPLE_RATE


def _sample_harmonic_amplitudes(rng: Generator) -> Floats:
    """Return the amplitudes of 100 harmonics."""
    amplitudes = np.arange(1, 101) ** -rng.uniform(0, 2.5) * np.exp(rng.normal(0, rng.uniform(0, 1), 100))
    if rng.random() < 0.2:
        amplitudes[1::2] *= rng.uniform(0, 0.2)
    if rng.random() < 0.4:
        amplitudes[rng.integers(1, 10) :] = 0
    return amplitudes


def _synthesize_harmonics(frequencies_hz: Floats, harmonic_amplitudes: Floats) -> Floats:
    harmonics = harmonic_amplitudes[: max(1, int(SAMPLE_RATE / 2 / frequencies_hz.max()))]
    period = normalize_rms(
        fft.irfft(np.append(0, harmonics * np.exp(1j * np.arange(len(harmonics)) ** 2)), _WAVETABLE_SIZE)
    )
    return period[(np.cumsum(frequencies_hz) * (_WAVETABLE_SIZE / SAMPLE_RATE)).astype(np.int64) % _WAVETABLE_SIZE]


def _synthesize_sines(length: int, frequencies_hz: Floats | tuple[int, ...]) -> Floats:
    phases = np.outer(2 * np.pi * np.asarray(frequencies_hz), _build_time_axis(length))
    return np.sin(phases.astype(np.float32)).sum(axis=0)


def _sample_envelope(rng: Generator) -> Callable[[int], Floats]:
    attack, release = sample_log_uniform(rng, 0.001, 0.12), sample_log_uniform(rng, 0.002, 0.2)
    decay = sample_log_uniform(rng, 1, 25) * (rng.random() < 0.5)

    def compute_envelope(length: int) -> Floats:
        time = _build_time_axis(length)
        return np.minimum(1, np.minimum(time / attack, time[::-1] / release)) * np.exp(-decay * time)

    return compute_envelope


def _synthesize_event_sequence(
    rng: Generator, synthesize_event: Callable[[int], Floats], event_seconds: float, pause_seconds: float
) -> Floats:
    """Sum a sequence of regular or jittered events. With a negative `pause_seconds` they overlap."""
    track, start = np.zeros(_SAMPLE_COUNT), int(rng.uniform(0, 0.3) * SAMPLE_RATE)
    timing_jitter, gain_jitter = rng.uniform(0, 0.6, 2) * (rng.random(2) < 0.7)
    while start < _SAMPLE_COUNT:
        length = int(SAMPLE_RATE * min(4, event_seconds * rng.lognormal(0, timing_jitter))) + 16
        event = synthesize_event(length)[: _SAMPLE_COUNT - start]
        track[start : start + length] += event * rng.lognormal(0, gain_jitter)
        start += max(length // 3, length + int(SAMPLE_RATE * pause_seconds * rng.lognormal(0, timing_jitter)))
    return track


def perturb_noise(rng: Generator, noise: Floats) -> Floats:
    """Return a recorded noise at a random speed and offset, and often with a random filter."""
    resampled_noise = perturb_speed(noise, sample_log_uniform(rng, 0.5, 1.8))
    looped_noise = np.resize(np.roll(resampled_noise, rng.integers(len(resampled_noise))), _SAMPLE_COUNT)
    return _apply_random_resonances(rng, looped_noise) if rng.random() < 0.4 else looped_noise


def synthesize_signaling_tones(rng: Generator) -> Floats:
    """Return DTMF, ringback, busy or fax tones, or beeps."""
    if rng.random() < 0.4:
        return _synthesize_event_sequence(
            rng,
            lambda length: _synthesize_sines(length, tuple(int(rng.choice(group)) for group in _DTMF_FREQUENCIES_HZ)),
            sample_log_uniform(rng, 0.04, 0.5),
            sample_log_uniform(rng, 0.02, 0.4),
        )
    call_progress_hz = sample_item(rng, _CALL_PROGRESS_FREQUENCIES_HZ)
    frequencies_hz = call_progress_hz if rng.random() < 0.5 else 80 * 60 ** rng.random(rng.integers(1, 4))
    return _synthesize_event_sequence(
        rng,
        lambda length: _synthesize_sines(length, frequencies_hz),
        sample_log_uniform(rng, 0.08, 3),
        sample_log_uniform(rng, 0.03, 1.5),
    )


def synthesize_hum(rng: Generator) -> Floats:
    """Return mains hum, buzz or engine noise, with optional frequency drift and amplitude modulation."""
    pitch_hz = rng.choice([50, 60, 100, 120]) if rng.random() < 0.3 else sample_log_uniform(rng, 25, 400)
    drift = (
        sample_log_uniform(rng, 0.005, 0.35)
        * (rng.random() < 0.6)
        * sample_contour(rng, _SAMPLE_COUNT, sample_log_uniform(rng, 1, 12))
    )
    samples = _synthesize_harmonics(pitch_hz * np.exp(drift), _sample_harmonic_amplitudes(rng)) + sample_log_uniform(
        rng, 0.003, 1
    ) * rng.normal(size=_SAMPLE_COUNT)
    return _apply_random_modulation(rng, _apply_random_resonances(rng, samples) if rng.random() < 0.6 else samples)


def synthesize_siren(rng: Generator) -> Floats:
    """Return a periodic frequency sweep or a two-tone horn."""
    phase = _build_time_axis(_SAMPLE_COUNT) * sample_log_uniform(rng, 0.1, 10) % 1
    pitch_contour = (np.sin(np.pi * phase), phase, 1 - phase, np.round(phase))[rng.integers(4)]
    frequencies_hz = np.minimum(
        7500, sample_log_uniform(rng, 80, 2000) * sample_log_uniform(rng, 1.1, 8) ** pitch_contour
    )
    return _apply_random_modulation(rng, _synthesize_harmonics(frequencies_hz, _sample_harmonic_amplitudes(rng)))


def synthesize_animal_calls(rng: Generator) -> Floats:
    """Return calls with a rising and falling pitch, mostly above the range of speech, and nearly fixed formants."""
    pitch_hz, harmonic_amplitudes, compute_envelope = (
        260 * 12 ** rng.random() ** 2,
        _sample_harmonic_amplitudes(rng),
        _sample_envelope(rng),
    )
    contour_depth, pitch_jitter, noise_gain = (
        rng.uniform(0, 0.7),
        sample_log_uniform(rng, 0.003, 0.08),
        sample_log_uniform(rng, 0.01, 2),
    )

    def synthesize_call(length: int) -> Floats:
        pitch_contour = contour_depth * (np.sin(np.linspace(rng.uniform(0, 1.5), rng.uniform(2, 3.5), length)) - 0.6)
        pitch_contour += 0.08 * sample_contour(rng, length, 2) + pitch_jitter * sample_contour(
            rng, length, length / 200
        )
        voiced = _synthesize_harmonics(pitch_hz * np.exp(pitch_contour), harmonic_amplitudes)
        return (voiced + noise_gain * rng.normal(size=length)) * compute_envelope(length)

    track = _synthesize_event_sequence(
        rng, synthesize_call, sample_log_uniform(rng, 0.08, 1.2), sample_log_uniform(rng, 0.02, 0.8)
    )
    mixing_weights = rng.random() * np.clip(sample_contour(rng, _SAMPLE_COUNT, 12), 0, 1)
    return (1 - mixing_weights) * _apply_random_resonances(rng, track) + mixing_weights * _apply_random_resonances(
        rng, track
    )


def synthesize_barks(rng: Generator, speech_samples: Floats) -> Floats:
    """Repeat one syllable of `speech_samples` at a speed outside the human range, which resembles barking."""
    blocks = speech_samples[: len(speech_samples) // 800 * 800].reshape(-1, 800)
    peak_offset = 800 * rng.choice(np.argsort(blocks.std(axis=1))[-8:])
    syllable = speech_samples[max(0, peak_offset - rng.integers(400, 2400)) :][: SAMPLE_RATE // 2]
    speed = sample_log_uniform(rng, 1.6, 2.8) if rng.random() < 0.85 else rng.uniform(0.5, 0.7)
    modulation_depth, compute_envelope = sample_log_uniform(rng, 0.03, 1.5), _sample_envelope(rng)
    variants = [perturb_speed(syllable, speed * rng.uniform(0.93, 1.07)) for _ in range(3)]

    def synthesize_bark(length: int) -> Floats:
        samples = np.pad(sample_item(rng, variants), (0, length))[:length]
        return samples * (1 + modulation_depth * sample_contour(rng, length, length / 40)) * compute_envelope(length)

    track = _synthesize_event_sequence(rng, synthesize_bark, rng.uniform(0.1, 0.3), sample_log_uniform(rng, 0.04, 0.9))
    return _apply_random_resonances(rng, track) if rng.random() < 0.5 else track


def synthesize_colored_noise(rng: Generator) -> Floats:
    """Return filtered noise that is stationary, modulated or gated."""
    noise = rng.normal(size=_SAMPLE_COUNT)
    return _apply_random_modulation(rng, _apply_random_resonances(rng, noise) if rng.random() < 0.8 else noise)


def synthesize_percussion(rng: Generator) -> Floats:
    """Return clicks, taps, noise bursts and drum hits from a set of up to four."""
    decays = [sample_log_uniform(rng, 6, 600) for _ in range(rng.integers(1, 5))]
    time = _build_time_axis(SAMPLE_RATE // 2)
    drum_hits = []
    for decay in decays:
        low_tone = _synthesize_harmonics(sample_log_uniform(rng, 45, 300) * (1 + np.exp(-30 * time)), np.ones(1))
        drum_hits.append(
            (_apply_random_resonances(rng, rng.normal(size=len(time))) + 3 * low_tone * (rng.random() < 0.3))
            * np.exp(-decay * time)
        )
    return _synthesize_event_sequence(
        rng, lambda length: np.pad(sample_item(rng, drum_hits), (0, length))[:length], 0.5, rng.uniform(-0.4, 0.3)
    )


def _synthesize_instrument(rng: Generator, tonic_hz: float, scale: tuple[int, ...], beat_seconds: float) -> Floats:
    harmonic_amplitudes, compute_envelope = _sample_harmonic_amplitudes(rng), _sample_envelope(rng)
    vibrato_depth, vibrato_hz = sample_log_uniform(rng, 0.003, 0.04) * (rng.random() < 0.5), rng.uniform(4, 8)
    glide_depth, harmonic_decay = (
        rng.normal(0, 0.1) * (rng.random() < 0.2),
        sample_log_uniform(rng, 2, 20) * (rng.random() < 0.4),
    )
    root_hz, note_count = tonic_hz * 2.0 ** rng.integers(-1, 3), rng.choice([1, 1, 1, 2, 3, 4])
    partial_ratios = np.cumsum(rng.uniform(0.8, 2.5, 4)) if rng.random() < 0.1 else None

    def synthesize_chord(length: int) -> Floats:
        time, samples = _build_time_axis(length), np.zeros(length)
        pitch_ratios = 1 + vibrato_depth * np.sin(2 * np.pi * vibrato_hz * time) + glide_depth * np.exp(-15 * time)
        for pitch_hz in root_hz * 2 ** (rng.choice(scale, note_count) / 12 + rng.integers(2, size=note_count)):
            if partial_ratios is not None:
                samples += _synthesize_sines(length, pitch_hz * partial_ratios)
                continue
            full_tone = _synthesize_harmonics(pitch_hz * pitch_ratios, harmonic_amplitudes)
            lowpass_tone = (
                _synthesize_harmonics(pitch_hz * pitch_ratios, harmonic_amplitudes[:2]) if harmonic_decay else full_tone
            )
            samples += lowpass_tone + (full_tone - lowpass_tone) * np.exp(-harmonic_decay * time)
        return samples * compute_envelope(length)

    note_seconds = beat_seconds * rng.choice([0.5, 1, 1, 2, 4])
    track = _synthesize_event_sequence(
        rng, synthesize_chord, note_seconds, note_seconds * rng.choice([-0.5, 0, 0, 0.3, 1])
    )
    return _apply_random_resonances(rng, track) if rng.random() < 0.5 else normalize_rms(track)


def synthesize_music(rng: Generator) -> Floats:
    """Return one to three instruments in one key, sometimes with percussion."""
    tonic_hz, scale, beat_seconds = (
        sample_log_uniform(rng, 80, 260),
        sample_item(rng, _SCALES),
        sample_log_uniform(rng, 0.15, 0.6),
    )
    tracks = [_synthesize_instrument(rng, tonic_hz, scale, beat_seconds) for _ in range(rng.choice([1, 1, 2, 3]))]
    if rng.random() < 0.35:
        tracks.append(normalize_rms(synthesize_percussion(rng)))
    return rng.lognormal(0, 0.6, len(tracks)) @ np.array(tracks)


def _apply_random_modulation(rng: Generator, samples: Floats) -> Floats:
    """Modulate the amplitude, often at a syllabic rate, so that rhythm alone does not predict speech."""
    match rng.integers(5):
        case 0:
            return samples * np.exp(
                rng.uniform(0.2, 2) * sample_contour(rng, _SAMPLE_COUNT, sample_log_uniform(rng, 2, 60))
            )
        case 1:
            return samples * (
                1
                + rng.uniform(0.3, 1)
                * np.sin(2 * np.pi * sample_log_uniform(rng, 1, 20) * _build_time_axis(_SAMPLE_COUNT))
            )
        case 2:
            return samples * _synthesize_event_sequence(
                rng, _sample_envelope(rng), sample_log_uniform(rng, 0.06, 1), sample_log_uniform(rng, 0.03, 0.8)
            )
    return samples


SYNTHESIZERS = (
    synthesize_signaling_tones,
    synthesize_hum,
    synthesize_hum,
    synthesize_siren,
    synthesize_siren,
    synthesize_animal_calls,
    synthesize_animal_calls,
    synthesize_animal_calls,
    synthesize_colored_noise,
    synthesize_percussion,
    synthesize_music,
    synthesize_music,
    synthesize_music,
    synthesize_music,
)
