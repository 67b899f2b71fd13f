"""Real speech codecs, packet loss, noise suppression and gain control, as calls pass through them."""

import io
from dataclasses import dataclass

import av
import av.filter
import numpy as np
import soundfile
import soxr

from timbre.core.arrays import Floats
from timbre.core.spectrum import SAMPLE_RATE

_NARROWBAND_RATE = SAMPLE_RATE // 2
_PEAK_LEVEL = 0.7


@dataclass(frozen=True)
class Codec:
    name: str  # an FFmpeg encoder, or "gsm": FFmpeg's wheels have no GSM encoder, so libsndfile runs it
    sample_rate: int
    bit_rates: tuple[int, ...]


CODECS = (
    Codec("libopus", SAMPLE_RATE, (10_000, 12_000, 16_000)),
    Codec("libopus", _NARROWBAND_RATE, (6_000, 8_000, 12_000, 16_000)),
    Codec("libmp3lame", SAMPLE_RATE, (16_000, 24_000, 32_000)),
    Codec("gsm", _NARROWBAND_RATE, (13_000,)),
    Codec("g723_1", _NARROWBAND_RATE, (6_300,)),  # a low-rate CELP codec, in place of AMR, which has no encoder here
    Codec("g726", _NARROWBAND_RATE, (16_000, 24_000, 32_000)),
    Codec("g722", SAMPLE_RATE, (64_000,)),
)
_DECODER_NAMES = {"libmp3lame": "mp3"}


def simulate_call(samples: Floats, rng: np.random.Generator) -> Floats:
    """Pass `samples` through a random codec, at times after noise suppression and gain control. Keeps the length."""
    settings_rng, signal_rng = rng.spawn(2)  # so that the settings do not depend on the length of `samples`
    if settings_rng.random() < 0.3:
        snr_db, reduction_db, floor_db = settings_rng.uniform((12, 10, -45), (35, 30, -25))
        noise = signal_rng.standard_normal(len(samples), np.float32) * samples.std() * 10 ** (-snr_db / 20)
        samples = apply_ffmpeg_filter(samples + noise, "afftdn", f"nr={reduction_db}:nf={floor_db}")
    if settings_rng.random() < 0.3:
        samples = apply_ffmpeg_filter(samples, "speechnorm", f"e={settings_rng.uniform(3, 20)}:r=0.001")
    packet_loss_rate = settings_rng.uniform(0, 0.06) if settings_rng.random() < 0.2 else 0.0
    return apply_codec(samples, CODECS[settings_rng.integers(len(CODECS))], settings_rng, packet_loss_rate)


def apply_codec(samples: Floats, codec: Codec, rng: np.random.Generator, packet_loss_rate: float = 0.0) -> Floats:
    """Encode and decode `samples`. FFmpeg's decoders miss a fraction `packet_loss_rate` of the packets."""
    source = soxr.resample(_normalize_peak(samples), SAMPLE_RATE, codec.sample_rate).clip(-1, 1)
    if codec.name == "gsm":
        file = io.BytesIO()
        soundfile.write(file, source, codec.sample_rate, "GSM610", format="WAV")
        decoded = soxr.resample(
            soundfile.read(io.BytesIO(file.getvalue()), dtype="float32")[0], codec.sample_rate, SAMPLE_RATE
        )
        return np.resize(decoded, len(samples))

    encoder = av.CodecContext.create(codec.name, "w")
    decoder = av.CodecContext.create(_DECODER_NAMES.get(codec.name, codec.name), "r")
    assert isinstance(encoder, av.AudioCodecContext) and isinstance(decoder, av.AudioCodecContext)
    encoder.bit_rate = int(rng.choice(codec.bit_rates))
    encoder.format = (encoder.codec.audio_formats or [])[0]
    encoder.options = {"compression_level": "3"}
    for context in (encoder, decoder):
        context.sample_rate, context.layout = codec.sample_rate, "mono"
    decoder.options = {"bits_per_coded_sample": str(encoder.bit_rate // codec.sample_rate)}  # G.726 has no header
    packets = [*encoder.encode(_build_frame(source, codec.sample_rate)), *encoder.encode(None)]
    frames = [frame for packet in packets if rng.random() >= packet_loss_rate for frame in decoder.decode(packet)]
    return np.resize(_join_frames(frames), len(samples))


def apply_ffmpeg_filter(samples: Floats, filter_name: str, arguments: str) -> Floats:
    """Run one FFmpeg audio filter over `samples`."""
    graph = av.filter.Graph()
    source = graph.add_abuffer(sample_rate=SAMPLE_RATE, format="flt", layout="mono")
    graph.link_nodes(source, graph.add(filter_name, arguments), graph.add("abuffersink")).configure()
    graph.push(_build_frame(_normalize_peak(samples), SAMPLE_RATE))
    graph.push(None)
    frames = []
    try:
        while isinstance(frame := graph.pull(), av.AudioFrame):
            frames.append(frame)
    except av.EOFError:
        pass
    return np.resize(_join_frames(frames), len(samples))


def _normalize_peak(samples: Floats) -> Floats:
    return (samples * (_PEAK_LEVEL / max(float(np.abs(samples).max()), 1e-9))).astype(np.float32)


def _build_frame(samples: Floats, sample_rate: int) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
    frame.sample_rate = sample_rate
    return frame


def _join_frames(frames: list[av.AudioFrame]) -> Floats:
    """Return the frames as one array of float32 samples at `SAMPLE_RATE`."""
    fifo = av.AudioFifo()
    for frame in frames:
        frame.pts = None
        fifo.write(frame)
    resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE)
    return np.concatenate(
        [frame.to_ndarray()[0] for frame in (*resampler.resample(fifo.read()), *resampler.resample(None))]
    )
