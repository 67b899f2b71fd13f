"""Feature extraction from the power spectrum of speech frames. T frames, B bands, D features."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, special

from timbre.core.arrays import Floats
from timbre.core.spectrum import BIN_FREQUENCIES_HZ, build_mel_filters
from timbre.core.tdnn import Tdnn
from timbre.engine.frontend.utterance import Utterance

_WARPING_BLOCK_SIZE = 256
_NETWORK_BLOCK_SIZE = 1024


class FeatureExtractor(Protocol):
    def extract_features(self, utterance: Utterance) -> Floats:
        """Return (T, D) features of the speech frames, invariant to gain."""


@dataclass(frozen=True, eq=False)
class FilterBank:
    band_count: int
    low_hz: float
    high_hz: float
    energy_floor: float  # relative to the mean energy; masks low-level noise and codec artifacts
    preemphasis_hz: float = 500.0  # corner of a 6 dB per octave rise, so that one floor suits all bands

    def build_filters(self, speed: float = 1.0) -> Floats:
        filters = build_mel_filters(self.band_count, self.low_hz, self.high_hz, speed)
        preemphasis = 1 + (BIN_FREQUENCIES_HZ * speed / self.preemphasis_hz) ** 2
        return (filters / np.maximum(filters.sum(axis=0), 1e-3) * preemphasis[:, None]).astype(np.float32)

    @cached_property
    def _filters(self) -> Floats:
        return self.build_filters()

    def compress_energies(self, energies: Floats) -> Floats:
        """Return (…, T, B) logarithms of the energies relative to their mean."""
        relative_energies = energies / (energies.mean(axis=(-2, -1), keepdims=True) + 1e-30)
        relative_energies += self.energy_floor
        return np.log(relative_energies, out=relative_energies)

    def compute_log_energies(self, utterance: Utterance) -> Floats:
        return self.compress_energies((utterance.power_spectrum @ self._filters)[utterance.speech_mask])


@dataclass(frozen=True, eq=False)
class MfccExtractor:
    filter_bank: FilterBank
    cepstrum_count: int
    delta_order: int  # 1 appends Δ, 2 also ΔΔ
    centered_count: int  # leading cepstra with mean subtraction; higher ones carry more speaker than channel
    use_warping: bool
    warping_frames: int = 301

    @cached_property
    def _dct_matrix(self) -> Floats:
        identity = np.eye(self.filter_bank.band_count, dtype=np.float32)
        return fft.dct(identity, norm="ortho")[:, : self.cepstrum_count].copy()

    def extract_features(self, utterance: Utterance) -> Floats:
        cepstra = self.filter_bank.compute_log_energies(utterance) @ self._dct_matrix
        cepstra[:, : self.centered_count] -= cepstra[:, : self.centered_count].mean(axis=0)
        derivatives: list[Floats] = [cepstra]
        for _ in range(self.delta_order):
            derivatives.append(compute_deltas(derivatives[-1]))
        frames = np.concatenate(derivatives, axis=1)
        return warp_features(frames, self.warping_frames) if self.use_warping else frames


@dataclass(frozen=True, eq=False)
class LearnedFeatureExtractor:
    """A TDNN over log energies, trained to discriminate speakers under reverberation, noise and channel effects."""

    filter_bank: FilterBank
    centering_fraction: float  # of each band's mean that is subtracted
    frame_stride: int  # frames that are stacked into one network step
    network: Tdnn
    projection: Floats  # (network outputs, D)
    input_scale: float = 0.5  # scales log energies to about unit variance

    def compute_network_inputs(self, log_energies: Floats) -> Floats:
        """Return (…, T / frame_stride, frame_stride B) from (…, T, B)."""
        band_means = log_energies.mean(axis=-2, keepdims=True)
        global_means = band_means.mean(axis=-1, keepdims=True)
        centered = log_energies - (self.centering_fraction * band_means + (1 - self.centering_fraction) * global_means)
        centered *= self.input_scale
        *batch_shape, frame_count, _ = centered.shape
        step_count = frame_count // self.frame_stride
        return centered[..., : step_count * self.frame_stride, :].reshape(*batch_shape, step_count, -1)

    def extract_features(self, utterance: Utterance) -> Floats:
        return self.transform_inputs(self.compute_network_inputs(self.filter_bank.compute_log_energies(utterance)))

    def transform_inputs(self, inputs: Floats) -> Floats:
        overlap = 2 * self.network.context_frames
        starts = range(0, len(inputs) - overlap, _NETWORK_BLOCK_SIZE)
        blocks = (
            self.network.compute_logits(inputs[start : start + _NETWORK_BLOCK_SIZE + overlap]) for start in starts
        )
        return np.concatenate([np.maximum(block, 0, out=block) @ self.projection for block in blocks])


def compute_deltas(frames: Floats) -> Floats:
    """Return the regression slope over five frames, with edge padding."""
    padded = np.concatenate([frames[:1], frames[:1], frames, frames[-1:], frames[-1:]])
    return 0.1 * (padded[3:-1] - padded[1:-3]) + 0.2 * (padded[4:] - padded[:-4])


def warp_features(frames: Floats, window_frames: int) -> Floats:
    """Map each value's rank in a sliding window to a normal quantile (Pelecanos and Sridharan, 2001)."""
    width = min(window_frames, len(frames))
    features = np.ascontiguousarray(frames.T)
    windows = sliding_window_view(features, width, axis=1)
    starts = np.clip(np.arange(len(frames)) - width // 2, 0, len(frames) - width)
    ranks = np.empty(features.shape, np.int16)
    for block_start in range(0, len(frames), _WARPING_BLOCK_SIZE):
        block = slice(block_start, block_start + _WARPING_BLOCK_SIZE)
        (windows[:, starts[block]] < features[:, block, None]).sum(axis=2, dtype=np.int16, out=ranks[:, block])
    return special.ndtri((np.arange(width) + 0.5) / width).astype(frames.dtype)[ranks.T]
