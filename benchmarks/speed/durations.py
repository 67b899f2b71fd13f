"""Each audio format, method and endpoint, on a very short recording and on the longest one allowed."""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from websockets.sync.client import connect

from benchmarks.speed.context import SMALL_SIZE
from benchmarks.speed.server import VERIFY_PATH, build_request, get_peak_megabytes, measure_latencies, run_server
from benchmarks.speed.timing import ResultRow, format_duration, measure_min_seconds, measure_seconds, run_command
from tests.support.audio import encode_with_ffmpeg, encode_with_soundfile, load_samples
from tests.support.jobs import MODELS_URL, activate_model, assert_job_succeeded, wait_for_job
from tests.support.service import ADMIN_KEY, TIMBRE_EXECUTABLE, assert_success
from timbre.audio import decode_audio
from timbre.bundles import load_model, pack_bundle
from timbre.core.spectrum import SAMPLE_RATE
from timbre.resources import SHIPPED_BUNDLE

_REPEAT_COUNTS = {2: 30, 600: 2}  # by the recording's duration in seconds
_STREAM_REPEAT_COUNTS = {2: 10, 11: 3}  # a stream ends at 12 s of speech
_BULK_SPEAKER_COUNTS = {2: 200, 600: 4}
_ENCODERS = {
    "WAV": encode_with_soundfile,
    "Opus in WebM": lambda samples: encode_with_ffmpeg(samples, "webm"),
    "MP3": lambda samples: encode_with_ffmpeg(samples, "mp3", "libmp3lame", 44_100, 64_000),
    "M4A": lambda samples: encode_with_ffmpeg(samples, "mp4", "aac", 44_100, 64_000),
}
_FRAME_BYTES = 640  # 20 ms


def measure_formats(context):
    def measure_decoding(format_name, seconds, repeat_count):
        return measure_min_seconds(repeat_count, decode_audio, _load_recording(context, seconds, format_name))

    for format_name in _ENCODERS:
        yield _build_row(f"Decode {format_name}", partial(measure_decoding, format_name))


def measure_methods(context):
    def measure_scoring(model, seconds, repeat_count):
        template = model.build_template([model.extract_embedding(decode_audio(_load_recording(context, 2)))])

        def score_recording(recording):
            model.score_templates(template.to_batch(), [model.extract_embedding(decode_audio(recording))])

        return measure_min_seconds(repeat_count, score_recording, _load_recording(context, seconds))

    for directory in (SHIPPED_BUNDLE, context.ensure_untrained_bundle(SMALL_SIZE), *context.bundle_directories):
        model = load_model(directory)
        operation = f"Extract and score, {type(model.method).__name__} in `{directory.name}`"
        yield _build_row(operation, partial(measure_scoring, model))


def measure_endpoints(context):
    with run_server(context, SHIPPED_BUNDLE) as server:

        def measure_request(path_format, seconds, repeat_count):
            recording = _load_recording(context, seconds)
            paths = (path_format.format(f"{seconds}-{index}") for index in range(repeat_count))
            return min(measure_latencies(server, [build_request(server, path, recording) for path in paths]))

        def measure_stream(seconds, repeat_count):
            return measure_min_seconds(repeat_count, _stream_impostor, server, seconds)

        yield _build_row("Verify", partial(measure_request, VERIFY_PATH), server)
        yield _build_row("Enroll", partial(measure_request, "/v1/speakers/s{}/enroll"), server)
        yield _build_row("Stream, sent without pacing", measure_stream, repeat_counts=_STREAM_REPEAT_COUNTS)
    for seconds, speaker_count in _BULK_SPEAKER_COUNTS.items():
        yield from _measure_bulk_operations(context, seconds, speaker_count)


def _measure_bulk_operations(context, seconds, speaker_count):
    with (
        run_server(context, SHIPPED_BUNDLE) as server,
        tempfile.TemporaryDirectory(dir=context.cache_directory) as corpus_directory,
    ):
        for index in range(speaker_count):
            Path(corpus_directory, f"s{index}").mkdir()
            Path(corpus_directory, f"s{index}", "a.wav").write_bytes(_load_recording(context, seconds))
        result = run_command(TIMBRE_EXECUTABLE, "enroll", corpus_directory, "--url", server.url, "--key", ADMIN_KEY)
        operation = f"Bulk enrollment, {speaker_count} × {seconds} s"
        yield ResultRow(operation, format_duration(result.seconds), peak_megabytes=get_peak_megabytes(server))
        archive = pack_bundle(context.ensure_untrained_bundle(SMALL_SIZE))
        model_id = assert_success(server.admin.post(MODELS_URL, files={"bundle": archive}))["id"]
        activation_seconds = measure_seconds(_complete_activation, server.admin, model_id)
        yield ResultRow("Activating 512 × 200 for those speakers", format_duration(activation_seconds))


def _build_row(operation, measure_duration, server=None, repeat_counts=_REPEAT_COUNTS):
    timings = "; ".join(
        f"{seconds:g} s: {format_duration(measure_duration(seconds, repeat_count))}"
        for seconds, repeat_count in repeat_counts.items()
    )
    return ResultRow(operation, timings, peak_megabytes=server and get_peak_megabytes(server))


def _load_recording(context, seconds, format_name="WAV"):
    path = context.ensure_directory("recordings") / f"{seconds} {format_name}"
    if not path.exists():
        samples = np.resize(load_samples("cori")[SAMPLE_RATE // 2 :], int(seconds * SAMPLE_RATE))
        path.write_bytes(_ENCODERS[format_name](samples))
    return path.read_bytes()


def _stream_impostor(server, seconds):
    """An impostor is scored at every step, and never accepted early."""
    pcm = (np.resize(load_samples("john"), int(seconds * SAMPLE_RATE)) * 32767).astype("<i2").tobytes()
    url = f"{server.url.replace('http', 'ws')}/v1/speakers/cori/stream?rate={SAMPLE_RATE}"
    headers = {"Authorization": f"Bearer {ADMIN_KEY}"}
    with connect(url, additional_headers=headers, max_queue=None, proxy=None) as websocket:
        for start in range(0, len(pcm), _FRAME_BYTES):
            websocket.send(pcm[start : start + _FRAME_BYTES])
        websocket.send(b"")
        while (message := json.loads(websocket.recv()))["event"] == "progress":
            pass
    assert message["event"] == "result", message


def _complete_activation(admin, model_id):
    assert_job_succeeded(wait_for_job(admin, assert_success(activate_model(admin, model_id))))
