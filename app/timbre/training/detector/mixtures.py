"""Mixes examples into fixed-length inputs for each batch. Adding band energies is far cheaper than adding waveforms."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from timbre.core.arrays import Floats
from timbre.core.spectrum import BIN_FREQUENCIES_HZ, build_mel_filters
from timbre.core.telephone import sample_band_limit_gains
from timbre.training.detector.examples import FEATURES, LabeledExample
from timbre.training.detector.sampling import sample_item, sample_log_uniform

FRAME_COUNT = 192

_MEL_FILTERS = build_mel_filters(FEATURES.band_count, FEATURES.low_hz, FEATURES.high_hz)
_CENTER_FREQUENCIES_HZ = BIN_FREQUENCIES_HZ @ _MEL_FILTERS / _MEL_FILTERS.sum(axis=0)
_COSINE_ORDERS = np.arange(1, 7)[:, None]
_EQUALIZER_BASIS = np.cos(_COSINE_ORDERS * np.linspace(0, np.pi, FEATURES.band_count)) / _COSINE_ORDERS


def build_speech_mixture(
    rng: Generator, speech_example: LabeledExample, nonspeech_examples: Sequence[Floats]
) -> LabeledExample:
    band_energies, speech_mask = np.zeros((FRAME_COUNT, FEATURES.band_count), np.float32), np.zeros(FRAME_COUNT, bool)
    for source, destination in _sample_segment_slices(rng, speech_example):
        band_energies[destination] = speech_example.band_energies[source]
        speech_mask[destination] = speech_example.speech_mask[source]
    band_energies = _apply_random_equalizer(rng, band_energies)
    if rng.random() < 0.7:
        snr_db = rng.uniform(1, 15) if rng.random() < 0.6 else rng.uniform(15, 50)
        band_energies += _sample_excerpt(rng, sample_item(rng, nonspeech_examples)) * 10 ** (-snr_db / 10)
    return LabeledExample(_apply_random_band_limit(rng, band_energies), speech_mask)


def build_nonspeech_mixture(
    rng: Generator, nonspeech_example: Floats, nonspeech_examples: Sequence[Floats]
) -> LabeledExample:
    band_energies = _sample_excerpt(rng, nonspeech_example)
    if rng.random() < 0.5:
        band_energies += _sample_excerpt(rng, sample_item(rng, nonspeech_examples)) * sample_log_uniform(rng, 1e-4, 1)
    if rng.random() < 0.2:
        band_energies[: rng.integers(FRAME_COUNT // 2)] = 0
    return LabeledExample(_apply_random_band_limit(rng, band_energies), np.zeros(FRAME_COUNT, bool))


def _sample_segment_slices(rng: Generator, example: LabeledExample) -> list[tuple[slice, slice]]:
    """Return (source, destination) slices: one long segment, or short ones between pauses, like spoken digits."""
    source_length = len(example.band_energies)
    if rng.random() < 0.7:
        length = min(source_length, FRAME_COUNT if rng.random() < 0.6 else int(rng.integers(60, FRAME_COUNT)))
        source, destination = rng.integers(source_length - length + 1), rng.integers(FRAME_COUNT - length + 1)
        return [(slice(source, source + length), slice(destination, destination + length))]
    energies = example.band_energies.sum(axis=1)
    slices, destination = [], rng.integers(20)
    while destination < FRAME_COUNT - 50 and source_length > 50:
        search_start = rng.integers(source_length - 50)
        start = search_start + energies[search_start : search_start + 12].argmin()
        end = start + 18 + energies[start + 18 : start + 38].argmin()
        slices.append((slice(start, end), slice(destination, destination + end - start)))
        destination += end - start + rng.integers(15, 80)
    return slices


def _sample_excerpt(rng: Generator, band_energies: Floats) -> Floats:
    frame_indices = np.arange(FRAME_COUNT) + rng.integers(len(band_energies))
    return _apply_random_equalizer(rng, band_energies.take(frame_indices, axis=0, mode="wrap"))


def _apply_random_equalizer(rng: Generator, band_energies: Floats) -> Floats:
    """Apply smooth random band gains that preserve the total energy."""
    gains = np.exp(rng.normal(0, rng.uniform(0, 1.6), len(_EQUALIZER_BASIS)) @ _EQUALIZER_BASIS).astype(np.float32)
    spectrum = band_energies.sum(axis=0) + 1e-12
    return band_energies * (gains * (spectrum.sum() / (spectrum @ gains)))


def _apply_random_band_limit(rng: Generator, band_energies: Floats) -> Floats:
    if rng.random() < 0.35:
        return band_energies * sample_band_limit_gains(_CENTER_FREQUENCIES_HZ, rng)
    return band_energies
