"""Checks of a pretrained network and its calibrated model on the example speakers."""

import numpy as np

from timbre.audio import decode_audio
from timbre.engine.methods.embedding import EmbeddingMethod
from timbre.engine.methods.onnx import OnnxExtractor
from timbre.engine.model import Model
from timbre.engine.templates import stack_templates
from timbre.errors import InvalidBundle
from timbre.resources import EXAMPLES

# CAM++ has a margin of 0.5. With features that are not centered, or scaled or ordered wrongly, it has 0.15 or less.
_MIN_COSINE_MARGIN = 0.25


def run_self_test(model: Model) -> None:
    """Raise InvalidBundle unless the network separates the speakers, and each score has the right sign."""
    assert isinstance(model.method, EmbeddingMethod)
    (extractor,) = model.method.extractors
    assert isinstance(extractor, OnnxExtractor)
    enrollment_paths = sorted(EXAMPLES.glob("*/enroll.ogg"))
    probe_paths = sorted(EXAMPLES.glob("*/sample-*.ogg"))
    is_target = np.array([[probe.parent == path.parent for probe in probe_paths] for path in enrollment_paths])
    enrollments, probes = (
        [model.detect_speech(decode_audio(path)) for path in paths] for paths in (enrollment_paths, probe_paths)
    )

    cosines = np.inner(*([*map(extractor.network.embed_utterance, side)] for side in (enrollments, probes)))
    margin = cosines[is_target].min() - cosines[~is_target].max()
    if not margin >= _MIN_COSINE_MARGIN:
        raise InvalidBundle(
            f"The self-test failed: on the example speakers, the lowest target cosine exceeds the highest non-target "
            f"cosine by {margin:.2f}; expected at least {_MIN_COSINE_MARGIN}. The front end does not match the network."
        )

    templates = [model.build_template([embedding]) for embedding in model.extract_embeddings(enrollments)]
    scores = model.score_templates(stack_templates(templates), model.extract_embeddings(probes))
    if error_count := np.count_nonzero(~np.where(is_target, scores > 0, scores < 0)):
        raise InvalidBundle(
            f"The self-test failed: {error_count} of {scores.size} calibrated scores on the example speakers have the "
            "wrong sign. The corpus may have wrong speaker labels or too little speech."
        )
