"""Random recording channels, from ordinary to broken, that several speakers can share.

A channel is a seed: the same seed applies the same degradations, with the same parameters, to any recording.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from timbre.core.arrays import Floats
from timbre.core.filters import apply_filter
from timbre.core.spectrum import BIN_FREQUENCIES_HZ, SAMPLE_RATE
from timbre.core.telephone import compute_telephone_gains, sample_telephone_gains, simulate_telephone_channel
from timbre.training.data.augmentation import Augmenter, perturb_speed, sample_microphone_response
from timbre.training.data.codecs import simulate_call

type Degradation = Callable[[Floats, Augmenter, Generator], Floats]


def change_speed(samples: Floats, augmenter: Augmenter, rng: Generator) -> Floats:
    """A wrong sample rate, or voices outside the training range."""
    return perturb_speed(samples, float(np.exp(rng.uniform(np.log(0.55), np.log(1.6)))))


def add_room(samples: Floats, augmenter: Augmenter, rng: Generator) -> Floats:
    return augmenter.add_reverberation(samples, rng)


def add_echo(samples: Floats, augmenter: Augmenter, rng: Generator) -> Floats:
    delay = int(SAMPLE_RATE * np.exp(rng.uniform(np.log(0.001), np.log(0.2))))
    return samples + rng.uniform(0.4, 1) * np.roll(samples, delay)


def add_background_noise(samples: Floats, augmenter: Augmenter, rng: Generator) -> Floats:
    return augmenter.add_noise(samples, rng.uniform(0, 18), rng)


def add_hum(samples: Floats, augmenter: Augmenter, rng: Generator) -> Floats:
    """A periodic interference, from mains hum to a whine, with few harmonics or many."""
    phases = np.arange(len(samples)) * (2 * np.pi / SAMPLE_RATE * np.exp(rng.uniform(np.log(45), np.log(500))))
    hum = np.tanh(np.exp(rng.uniform(0, 4)) * (np.sin(phases) + rng.uniform(0, 0.9)))
    return samples + (hum - hum.mean()) * (samples.std() / hum.std() * 10 ** (-rng.uniform(0, 20) / 20))


def apply_poor_microphone(samples: Floats, augmenter: Augmenter, rng: Generator) -> Floats:
    """A narrow passband with a rough response and sharp resonances."""
    gains = compute_telephone_gains(rng.uniform(50, 700), rng.uniform(2800, 8000), int(rng.integers(1, 4)))
    gains = gains * sample_microphone_response(rng) ** rng.uniform(1, 3)
    for center_hz in rng.uniform(300, 5000, 3):
        gains = gains * (1 + rng.uniform(0, 6) / (1 + ((BIN_FREQUENCIES_HZ - center_hz) / rng.uniform(40, 300)) ** 2))
    return apply_filter(samples, gains)


def distort_amplitude(samples: Floats, augmenter: Augmenter, rng: Generator) -> Floats:
    """Saturation, a power law, or coarse quantization."""
    samples, strength = samples / samples.std(), rng.uniform(0, 1)
    match rng.integers(3):
        case 0:
            return np.tanh((0.5 + 3 * strength) * samples + rng.uniform(0, 0.5))
        case 1:
            return np.sign(samples) * np.abs(samples) ** (0.3 + 1.7 * strength)
        case _:
            return np.round(samples / (0.1 + strength))


def corrupt_buffers(samples: Floats, augmenter: Augmenter, rng: Generator) -> Floats:
    """A capture bug that zeroes, drops or overwrites the start of every buffer."""
    buffer_length = int(np.exp(rng.uniform(np.log(80), np.log(4096))))
    is_damaged = np.arange(len(samples)) % buffer_length < buffer_length * rng.uniform(0.02, 0.3)
    match rng.integers(3):
        case 0:
            return np.where(is_damaged, 0, samples)
        case 1:
            return samples[~is_damaged]
        case _:
            return np.where(is_damaged, samples.std() * rng.uniform(0.5, 3), samples)


def resample_without_filter(samples: Floats, augmenter: Augmenter, rng: Generator) -> Floats:
    """Sample-and-hold at a lower rate, which aliases and leaves spectral images."""
    step = SAMPLE_RATE / rng.uniform(5000, 12_000)
    return samples[(np.arange(len(samples)) // step * step).astype(int)]


def apply_telephone_line(samples: Floats, augmenter: Augmenter, rng: Generator) -> Floats:
    return simulate_telephone_channel(samples, rng, sample_telephone_gains(rng))


def apply_call_codec(samples: Floats, augmenter: Augmenter, rng: Generator) -> Floats:
    return simulate_call(samples, rng)


DEGRADATIONS: tuple[Degradation, ...] = (  # in the order of a signal path
    change_speed,
    add_room,
    add_echo,
    add_background_noise,
    add_hum,
    apply_poor_microphone,
    distort_amplitude,
    corrupt_buffers,
    resample_without_filter,
    apply_telephone_line,
    apply_call_codec,
)
_DEGRADATION_COUNT_PROBABILITIES = (0.4, 0.4, 0.2)  # of one, two and three


@dataclass(frozen=True)
class RandomChannel:
    seed: int
    degradations: tuple[Degradation, ...]

    @classmethod
    def from_rng(cls, rng: Generator) -> RandomChannel:
        count = 1 + rng.choice(len(_DEGRADATION_COUNT_PROBABILITIES), p=_DEGRADATION_COUNT_PROBABILITIES)
        indices = np.sort(rng.choice(len(DEGRADATIONS), count, replace=False))
        return cls(int(rng.integers(2**32)), tuple(DEGRADATIONS[index] for index in indices))

    def degrade_samples(self, samples: Floats, augmenter: Augmenter) -> Floats:
        for index, degradation in enumerate(self.degradations):
            samples = degradation(samples, augmenter, np.random.default_rng([self.seed, index])).astype(np.float32)
        return samples / max(float(np.abs(samples).max()), 1e-9)
