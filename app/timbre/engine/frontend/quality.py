"""Estimators of the signal-to-noise ratio and the bandwidth of speech."""

from dataclasses import dataclass

import numpy as np

from timbre.core.arrays import Floats, Mask
from timbre.core.intervals import fill_gaps
from timbre.core.spectrum import FFT_SIZE, SAMPLE_RATE

_EPSILON = 1e-30

type FrequencyRange = tuple[int, int]  # in Hz


@dataclass(frozen=True)
class SnrEstimator:
    min_snr_db: float = -10.0
    max_snr_db: float = 50.0
    max_pause_frames: int = 40  # a longer pause may be padding, so it is excluded
    bands_per_group: int = 4
    noise_quantile: float = 0.08
    noise_bias: float = 1.35  # ratio of the mean of stationary noise to that quantile of speech in such noise

    def estimate_snr(self, band_energies: Floats, speech_mask: Mask) -> float:
        """Return the ratio of speech to stationary noise in dB, from (frames, bands) energies.

        Each band has low-energy frames even in continuous speech, so its noise level is a low quantile.
        """
        group_energies = band_energies.reshape(-1, self.bands_per_group) @ np.ones(
            self.bands_per_group, band_energies.dtype
        )
        group_energies = group_energies.reshape(len(band_energies), -1)
        frame_energies = np.einsum("tg->t", group_energies)
        active_mask = fill_gaps(speech_mask, self.max_pause_frames) & (frame_energies > 0)
        sorted_energies = np.sort(group_energies[active_mask].T)
        quantile_index = int(self.noise_quantile * sorted_energies.shape[1])
        noise_energy = self.noise_bias * float(sorted_energies[:, quantile_index].sum())
        ratio = float(frame_energies[speech_mask].mean()) / max(noise_energy, _EPSILON) - 1
        return min(max(10 * float(np.log10(max(ratio, _EPSILON))), self.min_snr_db), self.max_snr_db)


@dataclass(frozen=True)
class BandwidthEstimator:
    band_width_hz: int = 250
    min_cutoff_hz: int = 1500  # a single vowel can roll off steeply above its first formant
    cutoff_drop_db: float = 35.0
    cutoff_band_count: int = 3  # bands within which that drop must occur
    telephone_hz: float = 4000.0
    resampler_leakage_hz: int = 5000  # telephone audio reaches this frequency after a short upsampling filter
    passband_edge_hz: FrequencyRange = (3000, 3500)
    stopband_hz: FrequencyRange = (4500, 7250)
    min_floor_drop_db: float = 7.0  # from the passband edge to a flat noise floor
    max_floor_ripple: float = 0.45  # as a fraction of that drop
    fricative_reference_hz: FrequencyRange = (2000, 3500)
    floor_peak_ratio: float = 1.7  # stationary noise stays below this multiple of its upper quartile
    min_fricative_level: float = 0.1
    imaging_range_hz: FrequencyRange = (1000, 3500)
    min_imaging_correlation: float = 0.3
    imaging_frame_count: int = 24

    def estimate_bandwidth(self, power_spectrum: Floats, speech_mask: Mask) -> float:
        """Return the cutoff frequency in Hz. A gradual roll-off, as from a speaker or microphone, is no cutoff."""
        speech_spectrum = (speech_mask.astype(power_spectrum.dtype) @ power_spectrum)[1:]
        band_energies = speech_spectrum.reshape(SAMPLE_RATE // 2 // self.band_width_hz, -1).sum(axis=1)
        levels_db = 10 * np.log10(band_energies + _EPSILON)
        cutoff_hz = self._find_cutoff(levels_db)
        if cutoff_hz <= self.resampler_leakage_hz or self._is_telephone_audio(levels_db, power_spectrum, speech_mask):
            return min(cutoff_hz, self.telephone_hz)
        return cutoff_hz

    def _find_cutoff(self, levels_db: Floats) -> float:
        """Return the upper edge of the last band before a steep drop that no higher band reverses."""
        suffix_maxima = np.maximum.accumulate(levels_db[::-1])[::-1]
        drops_db = levels_db[: -self.cutoff_band_count] - suffix_maxima[self.cutoff_band_count :]
        drops_db[: self.min_cutoff_hz // self.band_width_hz] = 0
        band = int(drops_db.argmax())
        if drops_db[band] < self.cutoff_drop_db:
            return SAMPLE_RATE / 2
        passband_mask = suffix_maxima[band : band + self.cutoff_band_count] > levels_db[band] - self.cutoff_drop_db / 2
        return float(self.band_width_hz * (band + np.count_nonzero(passband_mask)))

    def _is_telephone_audio(self, levels_db: Floats, power_spectrum: Floats, speech_mask: Mask) -> bool:
        """Encoding telephone audio at a higher rate fills the stopband with noise, which unlike speech is flat."""
        edge_levels, floor_levels = (
            levels_db[low_hz // self.band_width_hz : high_hz // self.band_width_hz].tolist()
            for low_hz, high_hz in (self.passband_edge_hz, self.stopband_hz)
        )
        drop_db, ripple_db = max(edge_levels) - max(floor_levels), max(floor_levels) - min(floor_levels)
        has_flat_floor = drop_db > self.min_floor_drop_db and ripple_db < self.max_floor_ripple * drop_db
        return (
            drop_db > self.cutoff_drop_db
            or (has_flat_floor and not self._has_fricatives(power_spectrum[speech_mask]))
            or self._has_spectral_imaging(power_spectrum, speech_mask)
        )

    def _has_fricatives(self, speech_frames: Floats) -> bool:
        """Return whether the stopband energy of some frames exceeds the floor and approaches the passband's."""
        passband_energies = speech_frames[:, _get_bin_slice(self.fricative_reference_hz)].mean(axis=1)
        stopband_energies = speech_frames[:, _get_bin_slice(self.stopband_hz)].mean(axis=1)
        upper_quartile = np.sort(stopband_energies)[3 * len(stopband_energies) // 4]
        excess_energies = stopband_energies - self.floor_peak_ratio * upper_quartile
        return bool(np.count_nonzero(excess_energies > self.min_fricative_level * passband_energies) > 1)

    def _has_spectral_imaging(self, power_spectrum: Floats, speech_mask: Mask) -> bool:
        """Upsampling by repeating or interpolating samples leaves an image of the harmonics above 4 kHz."""
        speech_indices = np.flatnonzero(speech_mask)
        sampled_indices = speech_indices[:: 1 + len(speech_indices) // self.imaging_frame_count]
        log_spectra = np.log(power_spectrum[sampled_indices] + _EPSILON)
        bin_slice = _get_bin_slice(self.imaging_range_hz)
        baseband, image = (np.diff(spectra[:, bin_slice]).ravel() for spectra in (log_spectra, log_spectra[:, ::-1]))
        return bool(baseband @ image > self.min_imaging_correlation * np.sqrt((baseband @ baseband) * (image @ image)))


def _get_bin_slice(frequency_range: FrequencyRange) -> slice:
    low_hz, high_hz = frequency_range
    return slice(low_hz * FFT_SIZE // SAMPLE_RATE, high_hz * FFT_SIZE // SAMPLE_RATE)
