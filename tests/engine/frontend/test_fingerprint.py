from itertools import combinations

import numpy as np
import pytest

from tests.support.audio import PROBE_NAMES, SPEAKERS, encode_with_ffmpeg, encode_with_soundfile, load_samples
from timbre.audio import decode_audio
from timbre.bundles import load_detector
from timbre.engine.frontend.fingerprint import compute_fingerprint, match_fingerprint

DETECTOR = load_detector()


def fingerprint_samples(samples):
    return compute_fingerprint(DETECTOR.detect_speech(samples.astype(np.float32)))


def decode_samples(source):
    return decode_audio(source).channels[0]


TRANSFORMS = {
    "identity": lambda samples: samples,
    "attenuated": lambda samples: samples / 100,
    "inverted": lambda samples: -samples,
    "opus": lambda samples: decode_samples(encode_with_ffmpeg(samples, bit_rate=16_000)),
    "mp3": lambda samples: decode_samples(encode_with_ffmpeg(samples, "mp3", "libmp3lame", 16_000, 24_000)),
    "mu-law": lambda samples: decode_samples(encode_with_soundfile(samples, 8000, "ULAW")),
    "noise": lambda samples: samples + np.random.default_rng(0).normal(0, samples.std() / 10, len(samples)),
    "shifted by half a frame": lambda samples: samples[80:],
    "cropped to one second": lambda samples: samples[16_037:34_000],
    "cropped and encoded": lambda samples: decode_samples(encode_with_ffmpeg(samples[16_037:40_000], bit_rate=16_000)),
    "padded": lambda samples: np.pad(samples, 100_013),
    "inside other speech": lambda samples: np.concatenate([load_samples("john")[:-77], samples, load_samples("cori")]),
}


@pytest.mark.parametrize("transform_name", TRANSFORMS)
@pytest.mark.parametrize("speaker", SPEAKERS)
def test_match_fingerprint_detects_transformed_recording_symmetrically(speaker, transform_name):
    samples = load_samples(speaker, "sample-1")
    original, transformed = fingerprint_samples(samples), fingerprint_samples(TRANSFORMS[transform_name](samples))
    assert match_fingerprint(transformed, [fingerprint_samples(load_samples(speaker, "sample-2")), original])
    assert match_fingerprint(original, [transformed])


def test_match_fingerprint_matches_segments_only_if_they_overlap():
    samples = load_samples("john")
    assert match_fingerprint(fingerprint_samples(samples[:160_000]), [fingerprint_samples(samples[110_050:])])
    assert not match_fingerprint(fingerprint_samples(samples[:160_000]), [fingerprint_samples(samples[160_000:])])


@pytest.mark.parametrize("hum_hz", [None, 50, 60])
@pytest.mark.parametrize("speaker", SPEAKERS)
def test_match_fingerprint_rejects_other_recordings_with_same_mains_hum(speaker, hum_hz):
    fingerprints = []
    for name in ("enroll", *PROBE_NAMES):
        samples = load_samples(speaker, name)
        if hum_hz:
            phase = 2 * np.pi * hum_hz * np.arange(len(samples)) / 16_000
            hum = sum(np.sin(harmonic * phase + harmonic**2) for harmonic in range(1, 30))
            samples = samples + hum * 0.3 * samples.std() / hum.std()
        fingerprints.append(fingerprint_samples(samples))
    assert not any(match_fingerprint(first, [second]) for first, second in combinations(fingerprints, 2))


def test_match_fingerprint_rejects_repeated_sentence_of_same_speaker(shared):
    fingerprints_by_speaker = {}
    for path in sorted((shared / "speech" / "train").glob("crema-100*/*.opus")):
        fingerprints_by_speaker.setdefault(path.name[:8], []).append(fingerprint_samples(decode_samples(path)))
    pairs = [pair for fingerprints in fingerprints_by_speaker.values() for pair in combinations(fingerprints, 2)]
    assert len(pairs) > 20
    assert not any(match_fingerprint(first, [second]) for first, second in pairs)


@pytest.mark.parametrize("sample_count", [0, 500, 1000, 32_000])
def test_match_fingerprint_never_matches_silence(sample_count):
    silence = fingerprint_samples(np.zeros(sample_count))
    assert not match_fingerprint(silence, [silence, fingerprint_samples(load_samples("john"))])


def test_match_fingerprint_raises_for_unknown_format():
    with pytest.raises(ValueError, match="format"):
        match_fingerprint(fingerprint_samples(load_samples("john")), [b"tfp9" + bytes(80)])


def test_match_fingerprint_limits_weight_of_shared_noise_burst():
    """20 identical frames with 32 reliable bits, then 60 unrelated frames with 8."""
    words = np.random.default_rng(0).integers(2**32, size=(2, 80), dtype="<u4")
    words[1, :20] = words[0, :20]
    words[1, 20:] = words[0, 20:] ^ 0x0F
    reliability_mask = np.array([2**32 - 1] * 20 + [0xFF] * 60, "<u4")
    first, second = (b"tfp1" + sign_bits.tobytes() + reliability_mask.tobytes() for sign_bits in words)
    assert match_fingerprint(first, [first])
    assert not match_fingerprint(first, [second])
