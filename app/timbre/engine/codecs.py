"""The stored bytes of embeddings and templates: little-endian float32 values."""

import struct

import numpy as np

from timbre.engine.speaker_embedding import SpeakerEmbedding
from timbre.engine.templates import SpeakerTemplate, TemplateLayout
from timbre.results import AudioQuality

STORED_FLOAT = np.dtype("<f4")

_QUALITY_HEADER = struct.Struct("<4f")  # the embedding's vector follows it


def encode_embedding(embedding: SpeakerEmbedding) -> bytes:
    quality = embedding.quality
    header = _QUALITY_HEADER.pack(quality.speech_seconds, quality.snr_db, quality.bandwidth_hz, quality.clipping)
    return header + embedding.vector.astype(STORED_FLOAT).tobytes()


def decode_embedding(content: bytes) -> SpeakerEmbedding:
    vector = np.frombuffer(content, STORED_FLOAT, offset=_QUALITY_HEADER.size)
    speech_seconds, snr_db, bandwidth_hz, clipping = _QUALITY_HEADER.unpack_from(content)
    quality = AudioQuality(speech_seconds=speech_seconds, snr_db=snr_db, bandwidth_hz=bandwidth_hz, clipping=clipping)
    return SpeakerEmbedding(vector, quality)


def encode_template(template: SpeakerTemplate) -> bytes:
    """Encode the vector only. The caller stores the model id and the fingerprints."""
    return template.vector.astype(STORED_FLOAT).tobytes()


def decode_template(content: bytes, layout: TemplateLayout) -> SpeakerTemplate:
    expected_size = layout.length * STORED_FLOAT.itemsize
    if len(content) != expected_size:
        raise ValueError(f"the stored template has {len(content)} bytes; expected {expected_size}")
    return SpeakerTemplate(layout, np.frombuffer(content, STORED_FLOAT))
