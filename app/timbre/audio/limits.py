"""Limits on decoded audio, and their validation."""

from timbre.errors import AudioTooLong, UnreadableAudio

MAX_SECONDS = 600
MIN_SAMPLE_RATE = 8_000
MAX_SAMPLE_RATE = 192_000
MAX_SAMPLES = (MAX_SECONDS + 5) * 48_000 * 8  # summed over channels; bounds the decoding work of a small file
MAX_CONCATENATED_FILES = 6000  # `MAX_SECONDS` in chunks of 100 ms
_MAX_AMPLITUDE = 1e30  # float32 sums of such samples do not overflow


def validate_finite(peak: float) -> None:
    if not peak < _MAX_AMPLITUDE:
        raise UnreadableAudio("The audio contains samples that are NaN or infinite. Check how it was written.")


def validate_sample_rate(sample_rate: int) -> None:
    if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
        raise UnreadableAudio(
            f"The sample rate is {sample_rate} Hz; expected {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz."
        )


def validate_length(seconds: float, sample_count: int = 0) -> None:
    if seconds > MAX_SECONDS + 0.25:  # lossy codecs pad the last frame
        raise AudioTooLong(
            f"The audio is longer than {MAX_SECONDS} s. Trim it, or select a time range with start and end."
        )
    if sample_count > MAX_SAMPLES:
        raise AudioTooLong(
            f"The audio is too long for its sample rate and channels: over {MAX_SAMPLES:,} samples in total. "
            "Send fewer channels, or select a time range with start and end."
        )
