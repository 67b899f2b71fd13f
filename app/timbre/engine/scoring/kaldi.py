"""PLDA scoring with the conventions of Kaldi's `ivector-plda-scoring`."""

from dataclasses import dataclass
from typing import override

import numpy as np

from timbre.core.arrays import Floats
from timbre.core.lda import normalize_length
from timbre.core.plda import Plda
from timbre.engine.scoring.backend import Backend


@dataclass(frozen=True, eq=False)
class KaldiBackend(Backend):
    """Averages enrollment vectors before the projection, and normalizes length again in PLDA coordinates."""

    plda: Plda
    normalize_enrollment_mean: bool  # before the projection, as in the sre10 recipe

    @override
    def compute_weights(self, vectors: Floats) -> Floats:
        mean = vectors.mean(axis=-2)
        if self.normalize_enrollment_mean:
            mean = normalize_length(mean)
        recording_count = min(vectors.shape[-2], self.plda.max_recordings)
        return self.plda.build_template(self._transform_vectors(mean, recording_count), recording_count)

    @override
    def expand_probes(self, vectors: Floats) -> Floats:
        return self.plda.expand_probes(self._transform_vectors(vectors, 1))

    def _transform_vectors(self, vectors: Floats, recording_count: int) -> Floats:
        """Scale each vector so that its squared Mahalanobis norm under the model equals its dimension."""
        projected = self.plda.project_vectors(self.normalize_vectors(vectors))
        variances = self.plda.between_variances + 1 / recording_count
        return projected / np.sqrt((np.square(projected) / variances).mean(axis=-1, keepdims=True))
