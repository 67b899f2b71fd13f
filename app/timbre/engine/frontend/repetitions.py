"""Exclusion of copied audio, so that a looped clip counts once toward the speech duration and the score.

Frames with equal fingerprint bits propose a lag. The waveform must then correlate at that lag, which holds for a copy
after a change of gain or codec, but not for a word that the speaker says again.
"""

from dataclasses import replace

import numpy as np

from timbre.core.arrays import Floats, Integers, Mask
from timbre.core.spectrum import FRAME_SHIFT, FRAMES_PER_SECOND
from timbre.engine.frontend.fingerprint import (
    CONTEXT_FRAMES,
    compute_band_energies,
    compute_sign_words,
    crop_speech_mask,
)
from timbre.engine.frontend.utterance import Utterance

_KEY_BITS = 16
_KEY_SHIFTS = (0, 8, 16)
_MIN_LAG_FRAMES = 15
_MIN_VOTES = 4
_VOTE_SPAN_FRAMES = 50

# Peaks near 750 Hz. It attenuates broadband noise, and mains hum, which correlates at any multiple of its period.
_BANDPASS_KERNEL = np.repeat(np.array([1, -1], np.float32), 8)
_ANCHOR_FRAMES = 25
_MIN_ANCHOR_CORRELATION = 0.8
_MAX_ANCHOR_ATTEMPTS = 2  # per block
_BLOCK_FRAMES = 10
_MIN_BLOCK_CORRELATION = 0.6
_MAX_MISMATCHED_BLOCKS = 5  # of speech; added noise dominates the pauses
_MIN_REPEATED_FRACTION = 0.3  # of the speech energy; a repeating background stays below it


def exclude_repetitions(utterance: Utterance) -> Utterance:
    """Mark speech that copies an earlier part of `utterance` as non-speech."""
    frame_indices, lags = _find_candidates(utterance)
    if not len(lags):
        return utterance
    copy_lags = _confirm_candidates(utterance, frame_indices, lags)
    is_copy = copy_lags > 0
    speech_energies = np.einsum("tf->t", utterance.power_spectrum) * utterance.speech_mask
    original_energies = speech_energies[np.arange(len(copy_lags)) - copy_lags]  # so that an attenuated copy counts
    if np.maximum(speech_energies, original_energies)[is_copy].sum() < _MIN_REPEATED_FRACTION * speech_energies.sum():
        return utterance
    # The blocks that straddle the boundaries of a copy do not correlate.
    speech_mask = utterance.speech_mask & ~np.convolve(is_copy, np.ones(2 * _BLOCK_FRAMES + 1, bool), "same")
    quality = replace(utterance.quality, speech_seconds=int(np.count_nonzero(speech_mask)) / FRAMES_PER_SECOND)
    return replace(utterance, speech_mask=speech_mask, quality=quality)


def _find_candidates(utterance: Utterance) -> tuple[Integers, Integers]:
    """Return frames and lags. Each speech frame votes for the lag to the previous frame with the same hash key."""
    word_indices = np.flatnonzero(crop_speech_mask(utterance.speech_mask))
    if len(word_indices) < _ANCHOR_FRAMES:
        return word_indices[:0], word_indices[:0]
    words = compute_sign_words(compute_band_energies(utterance.power_spectrum))[word_indices]
    stride = len(utterance.speech_mask) + _VOTE_SPAN_FRAMES
    votes = []  # lag * stride + word index
    for shift in _KEY_SHIFTS:
        keys = ((words >> shift) & ((1 << _KEY_BITS) - 1)).astype(np.uint16)
        order = np.argsort(keys, kind="stable")
        sorted_indices = word_indices[order]
        lags = np.diff(sorted_indices)
        votes.append((lags * stride + sorted_indices[1:])[(np.diff(keys[order]) == 0) & (lags >= _MIN_LAG_FRAMES)])
    sorted_votes = np.unique(np.concatenate(votes))
    last_votes = sorted_votes[_MIN_VOTES - 1 :]
    is_supported = last_votes - sorted_votes[: len(last_votes)] < _VOTE_SPAN_FRAMES
    lags, word_indices = np.divmod(sorted_votes[_MIN_VOTES // 2 :][: len(last_votes)][is_supported], stride)
    return word_indices + CONTEXT_FRAMES // 2, lags


def _confirm_candidates(utterance: Utterance, frame_indices: Integers, lags: Integers) -> Integers:
    """Return, for each frame, the candidate lag at which its samples correlate with earlier ones, or 0."""
    samples = np.convolve(utterance.samples, _BANDPASS_KERNEL, "same")
    copy_lags = np.zeros(len(utterance.speech_mask), int)
    failure_counts = np.zeros(len(copy_lags) // _BLOCK_FRAMES + 1, int)
    for frame_index, lag in zip(frame_indices.tolist(), lags.tolist(), strict=True):
        if copy_lags[frame_index] or failure_counts[frame_index // _BLOCK_FRAMES] == _MAX_ANCHOR_ATTEMPTS:
            continue
        if (sample_lag := _refine_lag(samples, frame_index, lag)) is not None:
            _mark_repeated_blocks(copy_lags, utterance.speech_mask, samples, frame_index, sample_lag)
        failure_counts[frame_index // _BLOCK_FRAMES] += not copy_lags[frame_index]
    return copy_lags


def _refine_lag(samples: Floats, frame_index: int, lag: int) -> int | None:
    """Return the lag in samples, within one frame of `lag`, at which the anchor around `frame_index` recurs."""
    start = max(frame_index - _ANCHOR_FRAMES // 2, lag + 1) * FRAME_SHIFT
    anchor = samples[start : start + _ANCHOR_FRAMES * FRAME_SHIFT]
    if len(anchor) < _BLOCK_FRAMES * FRAME_SHIFT:
        return None
    max_lag = (lag + 1) * FRAME_SHIFT
    earlier_samples = samples[start - max_lag :][: len(anchor) + 2 * FRAME_SHIFT]
    sample_lag = max_lag - int(np.abs(np.correlate(earlier_samples, anchor)).argmax())
    return sample_lag if _is_correlated(samples, start, len(anchor), sample_lag, _MIN_ANCHOR_CORRELATION) else None


def _mark_repeated_blocks(
    copy_lags: Integers, speech_mask: Mask, samples: Floats, frame_index: int, sample_lag: int
) -> None:
    """Set `copy_lags` for the blocks on both sides of `frame_index` while they correlate at `sample_lag`."""
    lag, end_frame = -(-sample_lag // FRAME_SHIFT), len(copy_lags)
    for block_starts in (
        range(max(frame_index, lag), end_frame, _BLOCK_FRAMES),
        range(frame_index - _BLOCK_FRAMES, lag - 1, -_BLOCK_FRAMES),
    ):
        mismatch_count = 0
        for start in block_starts:
            if _is_correlated(
                samples, start * FRAME_SHIFT, _BLOCK_FRAMES * FRAME_SHIFT, sample_lag, _MIN_BLOCK_CORRELATION
            ):
                copy_lags[start : start + _BLOCK_FRAMES], mismatch_count = lag, 0
            elif (mismatch_count := mismatch_count + int(speech_mask[start])) > _MAX_MISMATCHED_BLOCKS:
                break


def _is_correlated(samples: Floats, start: int, length: int, sample_lag: int, min_correlation: float) -> bool:
    later = samples[start : start + length]
    earlier = samples[start - sample_lag :][: len(later)]
    return float(earlier @ later) ** 2 > min_correlation**2 * float(earlier @ earlier) * float(later @ later)
