"""Waveform augmentation: reverberation, additive noise, microphone response, telephone channel and speed."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import fft

from timbre.audio import decode_audio, resample_audio
from timbre.core.arrays import Floats
from timbre.core.filters import apply_filter
from timbre.core.spectrum import BIN_FREQUENCIES_HZ, SAMPLE_RATE, compute_power_spectrum
from timbre.core.telephone import sample_telephone_gains, simulate_telephone_channel, simulate_telephone_spectrum
from timbre.corpus import SkippedRecording
from timbre.errors import InvalidRecipe, TimbreError
from timbre.training.progress import Notice, ProgressReporter
from timbre.training.recipes.schema import AugmentSourcesSection

_MAX_FILE_COUNT = 400
_MAX_FILE_SECONDS = 10
_IMPULSE_RESPONSE_LENGTH = SAMPLE_RATE // 2
_SIMULATED_COUNT = 12  # noises or impulse responses added to the recorded ones
_SIMULATED_ONLY_COUNT = 60  # if none is recorded
_MICROPHONE_DEVIATION_DB = 3.0
_TELEPHONE_PROBABILITY = 0.3
_NORMALIZED_MELS = np.log1p(BIN_FREQUENCIES_HZ / 700) / np.log1p(SAMPLE_RATE / 2 / 700)
_MICROPHONE_BASIS = np.array([np.cos(np.pi * order * _NORMALIZED_MELS) / order**0.8 for order in range(1, 13)])


@dataclass(frozen=True, eq=False)
class Augmenter:
    noises: tuple[Floats, ...]  # unit power
    impulse_responses: tuple[Floats, ...]  # each starts at its peak

    def augment_waveform(self, samples: Floats, rng: Generator) -> Floats:
        """Apply a random combination of reverberation, noise, microphone response and telephone channel."""
        samples, gains = self._simulate_environment(samples, rng), sample_microphone_response(rng)
        if rng.random() >= _TELEPHONE_PROBABILITY:
            return apply_filter(samples, gains)
        return simulate_telephone_channel(samples, rng, gains * sample_telephone_gains(rng))

    def augment_spectrum(self, samples: Floats, rng: Generator) -> Floats:
        """Approximate the power spectrum of `augment_waveform` faster, by applying the channel to the spectrum."""
        power = compute_power_spectrum(self._simulate_environment(samples, rng))
        gains = sample_microphone_response(rng)
        if rng.random() >= _TELEPHONE_PROBABILITY:
            return power * np.square(gains, dtype=np.float32)
        return simulate_telephone_spectrum(power, rng, gains * sample_telephone_gains(rng))

    def add_reverberation(self, samples: Floats, rng: Generator) -> Floats:
        """Convolve with a random impulse response, shortened by a random exponential decay."""
        response = self.impulse_responses[rng.integers(len(self.impulse_responses))][: len(samples)]
        response = response * np.exp(np.arange(len(response), dtype=np.float32) * (-rng.uniform(0, 15) / SAMPLE_RATE))
        fft_size = fft.next_fast_len(len(samples) + len(response), real=True)
        return fft.irfft(fft.rfft(samples, fft_size) * fft.rfft(response, fft_size), fft_size)[: len(samples)]

    def add_noise(self, samples: Floats, snr_db: float, rng: Generator) -> Floats:
        noise = self.noises[rng.integers(len(self.noises))]
        start = rng.integers(len(noise))
        segment = noise[start : start + len(samples)]
        segment = np.concatenate([segment, np.resize(noise, len(samples) - len(segment))])
        return samples + segment * (_compute_rms(samples) * 10 ** (-snr_db / 20))

    def _simulate_environment(self, samples: Floats, rng: Generator) -> Floats:
        is_severe = rng.random() < 0.55
        has_reverberation, has_noise = rng.random(2) < ((0.85, 1.0) if is_severe else (0.35, 0.4))
        if has_reverberation:
            samples = self.add_reverberation(samples, rng)
        if has_noise:
            samples = self.add_noise(samples, rng.uniform(5, 18) if is_severe else rng.uniform(10, 30), rng)
        return samples


def perturb_speed(samples: Floats, speed: float) -> Floats:
    """Scale pitch, formants and tempo by `speed`. Training labels the result as another speaker."""
    return resample_audio(samples, SAMPLE_RATE * speed, SAMPLE_RATE)


def sample_microphone_response(rng: Generator) -> Floats:
    """Return smooth random amplitude gains at BIN_FREQUENCIES_HZ."""
    return 10 ** (_MICROPHONE_DEVIATION_DB * rng.normal(size=len(_MICROPHONE_BASIS)) @ _MICROPHONE_BASIS / 20)


def load_augmenter(section: AugmentSourcesSection, seed: int, progress: ProgressReporter) -> Augmenter:
    """Read the directories `section.noise` and `section.rooms`, and add simulated noises and impulse responses."""
    rng = np.random.default_rng(seed)
    noises = _read_audio_directory("augment.noise", section.noise, _normalize_power, progress)
    responses = _read_audio_directory("augment.rooms", section.rooms, _trim_impulse_response, progress)
    noises += [_simulate_noise(rng) for _ in range(_SIMULATED_COUNT if noises else _SIMULATED_ONLY_COUNT)]
    responses += [
        _simulate_impulse_response(rng) for _ in range(_SIMULATED_COUNT if responses else _SIMULATED_ONLY_COUNT)
    ]
    return Augmenter(tuple(noises), tuple(responses))


def _read_audio_directory(
    recipe_key: str, directory: str, preprocess: Callable[[Floats], Floats], progress: ProgressReporter
) -> list[Floats]:
    if not directory:
        return []
    paths = sorted(path for path in Path(directory).rglob("[!.]*") if path.is_file())
    signals = []
    for path in paths[:: -(-len(paths) // _MAX_FILE_COUNT) or 1]:
        try:
            samples = decode_audio(path, channel=0, end=_MAX_FILE_SECONDS).channels[0]
        except TimbreError as error:
            progress.report_notice(Notice.from_skipped_recording(SkippedRecording(str(path), str(error))))
            continue
        if samples.any():
            signals.append(preprocess(samples))
    if not signals:
        raise InvalidRecipe(f"{recipe_key}: {directory} is not a directory that contains audio files.")
    return signals


def _compute_rms(samples: Floats) -> float:
    return float(np.sqrt(samples @ samples / len(samples)))


def _normalize_power(samples: Floats) -> Floats:
    return samples / _compute_rms(samples)


def _trim_impulse_response(response: Floats) -> Floats:
    return response[max(0, int(np.abs(response).argmax()) - SAMPLE_RATE // 1000) :][:_IMPULSE_RESPONSE_LENGTH]


def _simulate_noise(rng: Generator) -> Floats:
    """Return noise with a random spectral slope (white to brown) and a random amplitude envelope."""
    length = 4 * SAMPLE_RATE
    slope = (1 + BIN_FREQUENCIES_HZ / rng.uniform(100, 2000)) ** -rng.uniform(0, 1.5)
    noise = apply_filter(rng.standard_normal(length, np.float32), slope * sample_microphone_response(rng) ** 2)
    knots = rng.normal(0, rng.uniform(0, 1), rng.integers(2, 40))
    envelope = np.exp(np.interp(np.linspace(0, len(knots) - 1, length), np.arange(len(knots)), knots))
    return _normalize_power(noise * envelope.astype(np.float32))


def _simulate_impulse_response(rng: Generator) -> Floats:
    """Return a direct path followed by exponentially decaying noise (Polack's model)."""
    decay = 10 ** (-3 * np.arange(_IMPULSE_RESPONSE_LENGTH) / SAMPLE_RATE / rng.uniform(0.15, 0.8))
    noise = apply_filter(rng.standard_normal(_IMPULSE_RESPONSE_LENGTH, np.float32), sample_microphone_response(rng))
    response = noise * decay.astype(np.float32)
    response[0] = np.linalg.norm(response) * 10 ** (rng.uniform(-5, 12) / 20)
    return response
