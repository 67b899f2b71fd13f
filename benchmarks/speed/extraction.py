"""Embedding extraction from WAV files on one core: in batches by `timbre embed`, and one file at a time."""

from contextlib import suppress

from benchmarks.speed.context import LARGE_SIZE, SMALL_SIZE, write_tsv
from benchmarks.speed.timing import ResultRow, format_duration, measure_median_seconds, run_repeatedly
from tests.support.service import TIMBRE_EXECUTABLE
from timbre.bundles import load_model
from timbre.core.spectrum import FRAMES_PER_SECOND
from timbre.core.symmetric import get_packed_length
from timbre.errors import AudioError
from timbre.resources import SHIPPED_BUNDLE

_FEATURE_COUNT = 72
_PASS_COUNT = 12  # over the sample, so that the variance of the startup time is negligible


def measure_batch_extraction(context):
    rows, link_directory = [], context.ensure_directory("links")
    for index, entry in enumerate(context.sample_entries * _PASS_COUNT):
        path = link_directory / f"{index}.wav"
        path.unlink(missing_ok=True)
        path.symlink_to(entry.path)
        rows.append({"path": path})
    manifest_paths = context.cache_directory / "all.tsv", context.cache_directory / "first.tsv"
    write_tsv(manifest_paths[0], rows)
    write_tsv(manifest_paths[1], rows[:1])
    frame_count, output_path = _compute_mean_frame_count(context), context.cache_directory / "vectors.npz"
    for size, min_ratio in ((SMALL_SIZE, 10), (LARGE_SIZE, 40)):
        options = "--jobs", 1, "--model", context.ensure_untrained_bundle(size), "--out", output_path
        all_files, first_file = (run_repeatedly(TIMBRE_EXECUTABLE, "embed", path, *options) for path in manifest_paths)
        seconds = (all_files.seconds - first_file.seconds) / (len(rows) - 1)
        flop_count = count_alignment_flops(frame_count, size[0]) + count_ivector_flops(*size)
        kaldi_seconds, kaldi_megabytes = context.measure_kaldi_extraction(size)
        yield ResultRow(
            "`embed`, {} × {}".format(*size),
            f"{format_duration(seconds)}, {flop_count / seconds / context.peak_flops:.0%} of peak",
            f"Kaldi: {format_duration(kaldi_seconds)}, {kaldi_megabytes:.0f} MB",
            kaldi_seconds / seconds,
            min_ratio,
            peak_megabytes=all_files.peak_megabytes,
        )


def measure_single_extraction(context):
    entries = context.sample_entries
    for label, bundle_directory, size, min_ratio in (
        ("1024 × 600", context.ensure_untrained_bundle(LARGE_SIZE), LARGE_SIZE, 10),
        ("512 × 200", context.ensure_untrained_bundle(SMALL_SIZE), SMALL_SIZE, None),
        ("shipped model", SHIPPED_BUNDLE, SMALL_SIZE, 1),
    ):
        seconds = measure_median_seconds(5, _embed_entries, load_model(bundle_directory), entries) / len(entries)
        kaldi_seconds, _ = context.measure_kaldi_extraction(size)
        operation, baseline = f"One file at a time, {label}", f"Kaldi: {format_duration(kaldi_seconds)}"
        yield ResultRow(operation, format_duration(seconds), baseline, kaldi_seconds / seconds, min_ratio)


def count_alignment_flops(frame_count, component_count):
    """Count the Gaussian densities only; the statistics are sparse."""
    return 2 * frame_count * component_count * 2 * _FEATURE_COUNT


def count_ivector_flops(component_count, rank):
    """Count the precision matrix and the projection, but not the linear solve."""
    return 2 * component_count * (get_packed_length(rank) + _FEATURE_COUNT * rank)


def _embed_entries(model, entries):
    for entry in entries:
        with suppress(AudioError):
            model.extract_embedding(entry.load_waveform())


def _compute_mean_frame_count(context):
    detector, entries = load_model().detector, context.sample_entries
    utterances = (detector.detect_speech(entry.load_waveform().channels[0]) for entry in entries)
    return FRAMES_PER_SECOND * sum(utterance.quality.speech_seconds for utterance in utterances) / len(entries)
