"""`python -m timbre.bundles.validation DIRECTORY` runs a bundle under a memory limit, and prints any error."""

import resource
import sys
from contextlib import suppress
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from timbre.bundles import load_model
from timbre.core.spectrum import FRAMES_PER_SECOND, SAMPLE_RATE
from timbre.engine.codecs import decode_embedding, encode_embedding
from timbre.engine.frontend.utterance import Utterance
from timbre.engine.model import Model
from timbre.engine.templates import stack_templates
from timbre.results import AudioQuality

_MAX_MEMORY_BYTES = 8 * 2**30
_MAX_TEMPLATE_LENGTH = 2**20


def validate_model(model: Model) -> None:
    """Run each operation of the service on synthetic audio. Raise an exception if a result is unusable."""
    model.warm_up_caches()
    if model.template_layout.length > _MAX_TEMPLATE_LENGTH:
        raise ValueError(
            f"its templates have {model.template_layout.length} values; the limit is {_MAX_TEMPLATE_LENGTH}"
        )
    utterances = [
        _synthesize_utterance(model, pitch_hz, seconds) for pitch_hz, seconds in ((110, 6), (150, 4), (220, 2))
    ]
    model.quality_limits.validate_quality(utterances[0])
    probes = model.extract_embeddings(utterances)
    stored_embeddings = [decode_embedding(encode_embedding(probe)) for probe in probes]
    templates = stack_templates(model.build_template(stored_embeddings[:count]) for count in (1, 2))
    impostor_templates = templates[np.arange(model.threshold_offset.max_impostor_count) % len(templates)]
    scores = model.score_templates(templates, probes)
    threshold_offset = model.compute_threshold_offset(impostor_templates, probes)
    thresholds = model.compute_thresholds(templates, probes, 0.01, threshold_offset=threshold_offset)
    if not scores.shape == thresholds.shape == (len(templates), len(probes)):
        raise ValueError("it does not return one score and one threshold per trial")
    results = templates.matrix, scores, thresholds, model.export_embedding(probes[0])
    if not all(np.isfinite(result).all() for result in results):
        raise ValueError("its results are not finite")
    if np.ptp(scores) == 0:
        raise ValueError("it returns the same score for every input")


def _synthesize_utterance(model: Model, pitch_hz: int, seconds: int) -> Utterance:
    """Return harmonics with time-varying amplitudes. The detector finds no speech in them, so its mask is replaced."""
    rng, times = np.random.default_rng(pitch_hz), np.arange(seconds * SAMPLE_RATE) / SAMPLE_RATE
    samples = rng.normal(0, 1e-3, len(times))
    for harmonic in range(1, 7000 // pitch_hz):
        amplitudes = np.interp(times, np.linspace(0, seconds, 8 * seconds), rng.random(8 * seconds) ** 3)
        samples += 0.1 * amplitudes * np.sin(2 * np.pi * harmonic * pitch_hz * times) / harmonic
    utterance = model.detector.detect_speech(samples.astype(np.float32))
    quality = AudioQuality(len(utterance.speech_mask) / FRAMES_PER_SECOND, 30.0, SAMPLE_RATE / 2, 0.0)
    return replace(utterance, speech_mask=np.ones_like(utterance.speech_mask), quality=quality)


if __name__ == "__main__":
    with suppress(ValueError):  # the limit is already lower, or the platform does not support it
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    try:
        with threadpool_limits(1):
            validate_model(load_model(sys.argv[1]))
    except Exception as error:
        print(error)
        sys.exit(1)
