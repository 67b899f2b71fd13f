"""Predicts, from one embedding, how similar impostors sound who share that recording's channel.

A network maps audio that it cannot interpret to a few directions and to unusual lengths, whoever speaks. Two such
recordings are similar because of what they share, so calibration must expect higher impostor scores from them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from timbre.core.arrays import Floats
from timbre.core.lda import normalize_length
from timbre.engine.scoring.backend import Backend
from timbre.engine.speaker_embedding import SpeakerEmbedding


@dataclass(frozen=True, eq=False)
class ChannelModel:
    """Describes vectors after the back end, which has already removed the channels that it knows."""

    backend: Backend  # of the last extractor
    mean: Floats  # (D,) under random channels
    attenuation: Floats  # (D, D) shrinks the directions that speakers on one channel have in common

    def compute_features(self, embeddings: Sequence[SpeakerEmbedding]) -> Floats:
        """Return two columns: the fraction of each direction that `attenuation` keeps, and each vector's log length."""
        directions, lengths = project_embeddings(self.backend, embeddings)
        kept_fractions = np.linalg.norm(normalize_length(directions - self.mean) @ self.attenuation, axis=1)
        return np.column_stack([kept_fractions, np.log(lengths)])


@dataclass(frozen=True, eq=False)
class AmbiguityMeasure:
    channel_model: ChannelModel
    weights: Floats  # (2,)
    offset: float

    def compute_measure(self, embeddings: Sequence[SpeakerEmbedding]) -> float:
        return float(self.channel_model.compute_features(embeddings).mean(axis=0) @ self.weights) + self.offset


def project_embeddings(backend: Backend, embeddings: Sequence[SpeakerEmbedding]) -> tuple[Floats, Floats]:
    """Return the last extractor's vectors as (N, D) unit vectors after `backend`, and their (N,) original lengths."""
    vectors = np.array([embedding.vector[-len(backend.projection.mean) :] for embedding in embeddings])
    return backend.normalize_vectors(normalize_length(vectors)), np.linalg.norm(vectors, axis=1)
