"""Detection of silent and duplicate channels from their power envelopes.

An envelope is invariant to polarity and a few milliseconds of delay, and small enough to store for any channel count.
"""

from collections.abc import Iterator

import numpy as np

from timbre.core.arrays import Floats
from timbre.core.intervals import compute_sliding_max

_FRAMES_PER_SECOND = 20
_FLOOR_PERCENTILE = 10
_POWER_MARGIN = 2.5  # 4 dB: the smallest significant power ratio
_SILENCE_POWER = 1e-8  # relative to the peak power of all channels
_NEGLIGIBLE_NOISE_POWER = 1e-6  # among duplicates with less noise than this, the louder one is selected
_MAX_OUTLIER_FRACTION = 0.03  # fraction of its active frames in which a duplicate may differ
_MAX_OUTLIER_FRAMES = 10  # 0.5 s


def compute_frame_power(samples: Floats, sample_rate: int) -> Floats:
    """Return the (..., frames) power envelope of (..., n) `samples`."""
    frame_length = sample_rate // _FRAMES_PER_SECOND
    frame_count = samples.shape[-1] // frame_length
    frames = samples[..., : frame_count * frame_length].reshape(*samples.shape[:-1], frame_count, frame_length)
    sums = np.einsum("...n->...", frames, dtype=np.float64)
    squares = np.einsum("...n,...n->...", frames, frames, dtype=np.float64)
    return np.maximum(squares - sums**2 / frame_length, 0) / frame_length


def find_distinct_channels(power: Floats) -> Iterator[int]:
    """Yield the index of the least noisy channel per distinct signal in (channels, frames) `power`; at least one."""
    if not power.any():
        yield 0
        return
    power = power / power.max() + _SILENCE_POWER**2
    noise_floors = np.percentile(power, _FLOOR_PERCENTILE, axis=1)
    peaks = power.max(axis=1)
    active_channels = np.flatnonzero((peaks > _POWER_MARGIN * noise_floors) & (peaks > _SILENCE_POWER)).tolist() or [
        int(peaks.argmax())
    ]
    peak_to_noise_ratios = peaks / (noise_floors + _NEGLIGIBLE_NOISE_POWER)
    selected_channels: list[int] = []
    for candidate in sorted(active_channels, key=lambda channel: -peak_to_noise_ratios[channel]):
        if not any(
            _is_bounded_by_source(power[other], power[candidate], noise_floors[candidate])
            and _is_bounded_by_source(power[candidate], power[other], noise_floors[other])
            for other in selected_channels
        ):
            selected_channels.append(candidate)
            yield candidate


def _is_bounded_by_source(source_power: Floats, copy_power: Floats, noise_floor: float) -> bool:
    """Return whether `copy_power` stays within the margin of a scaled `source_power` plus `noise_floor`."""
    is_active = copy_power > _POWER_MARGIN * noise_floor
    gain = np.median(copy_power[is_active] / source_power[is_active])
    outlier_count = np.count_nonzero(
        copy_power > _POWER_MARGIN * (gain * compute_sliding_max(source_power, 1) + noise_floor)
    )
    return bool(outlier_count <= min(_MAX_OUTLIER_FRACTION * is_active.sum(), _MAX_OUTLIER_FRAMES))
