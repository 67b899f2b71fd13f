"""Builds augmented speech and non-speech examples as band energies. Frames are the detector's subsampled frames."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import soundfile
from numpy.random import Generator
from scipy import signal

from timbre.core.arrays import Floats, Mask
from timbre.core.intervals import fill_gaps, find_intervals
from timbre.core.spectrum import SAMPLE_RATE, compute_power_spectrum
from timbre.engine.frontend.vad import DetectorFeatures
from timbre.training.data.augmentation import perturb_speed
from timbre.training.detector.sampling import sample_item, sample_log_uniform
from timbre.training.detector.synthesis import normalize_rms

FEATURES = DetectorFeatures()

_MIN_SPEECH_TO_PEAK_RATIO = 10**-3.7  # weak consonants are above it, most breaths below
_MIN_SPEECH_TO_NOISE_RATIO = 6.0
_MIN_PEAK_TO_NOISE_RATIO = 10**2.5  # 25 dB; a noisier recording cannot be labeled by energy
_MAX_GAP_FRAMES = 10
_MIN_SEGMENT_FRAMES = 6
_CODECS = (("GSM610", 2), ("ULAW", 2), ("PCM_U8", 1), ("PCM_U8", 2), ("IMA_ADPCM", 2))  # WAV subtype, decimation


@dataclass(frozen=True, eq=False)
class LabeledExample:
    band_energies: Floats  # (frames, bands)
    speech_mask: Mask  # (frames,)


def compute_energy_mask(clean_samples: Floats) -> Mask | None:
    """Return the speech mask, or None if the recording is too short, too noisy or without speech."""
    energies = _compute_band_energies(clean_samples)[:, 1:].sum(axis=1)
    if len(energies) < 2 * _MAX_GAP_FRAMES:
        return None
    noise_energy, peak_energy = np.quantile(energies, [0.08, 0.97])
    if peak_energy <= _MIN_PEAK_TO_NOISE_RATIO * noise_energy:
        return None
    threshold = max(_MIN_SPEECH_TO_PEAK_RATIO * peak_energy, _MIN_SPEECH_TO_NOISE_RATIO * noise_energy)
    speech_mask = fill_gaps(energies > threshold, _MAX_GAP_FRAMES)
    for start, end in find_intervals(speech_mask):
        if end - start < _MIN_SEGMENT_FRAMES or energies[start:end].max() < peak_energy / 100:
            speech_mask[start:end] = False
    return speech_mask if speech_mask.any() else None


def build_speech_example(rng: Generator, samples: Floats, impulse_responses: Sequence[Floats]) -> LabeledExample | None:
    """Label `samples`, then augment them. The speech frames of the result have a mean energy of 1."""
    clean_samples = perturb_speed(samples, rng.uniform(0.85, 1.35)) if rng.random() < 0.4 else samples
    speech_mask = compute_energy_mask(clean_samples)
    if speech_mask is None:
        return None
    band_energies = _compute_band_energies(_augment_samples(rng, clean_samples, impulse_responses))
    return LabeledExample(band_energies / band_energies[speech_mask].sum(axis=1).mean(), speech_mask)


def build_nonspeech_example(rng: Generator, samples: Floats, impulse_responses: Sequence[Floats]) -> Floats:
    """Return (frames, bands) energies with a mean frame energy of 1."""
    band_energies = _compute_band_energies(_augment_samples(rng, samples, impulse_responses))
    return band_energies / (band_energies.sum(axis=1).mean() + 1e-12)


def _compute_band_energies(samples: Floats) -> Floats:
    return FEATURES.compute_band_energies(compute_power_spectrum(samples.astype(np.float32)))


def _augment_samples(rng: Generator, samples: Floats, impulse_responses: Sequence[Floats]) -> Floats:
    """Apply random reverberation, clipping and coding. Both classes get the same, so none of it predicts the label."""
    samples = normalize_rms(samples).astype(np.float32)
    if rng.random() < 0.4:
        impulse_response = sample_item(rng, impulse_responses)
        samples = signal.fftconvolve(samples, impulse_response)[np.abs(impulse_response).argmax() :][: len(samples)]
    samples = samples / (np.abs(samples).max() + 1e-12)
    if rng.random() < 0.08:
        samples = np.clip(samples * sample_log_uniform(rng, 2, 15), -1, 1)
    if rng.random() < 0.2:
        subtype, decimation = sample_item(rng, _CODECS)
        buffer = io.BytesIO()
        attenuated_samples = signal.resample_poly(samples, 1, decimation) * sample_log_uniform(rng, 0.1, 0.7)
        soundfile.write(buffer, attenuated_samples, SAMPLE_RATE // decimation, subtype, format="WAV")
        buffer.seek(0)
        samples = signal.resample_poly(soundfile.read(buffer)[0], decimation, 1)[: len(samples)]
    return samples
