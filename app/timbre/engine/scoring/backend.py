"""PLDA or cosine scoring of vectors. A score is `compute_weights(enrollment) @ expand_probes(probes).T`."""

from dataclasses import dataclass

from timbre.core.arrays import Floats
from timbre.core.lda import Projection, normalize_length
from timbre.core.plda import Plda


@dataclass(frozen=True, eq=False)
class Backend:
    projection: Projection  # centering, with LDA and WCCN if the recipe enables them
    plda: Plda | None  # None selects cosine scoring

    def normalize_vectors(self, vectors: Floats) -> Floats:
        return normalize_length(self.projection(vectors))

    def compute_weights(self, vectors: Floats) -> Floats:
        """Return a speaker's scoring weights from (…, recordings, R) enrollment vectors."""
        mean = self.normalize_vectors(vectors).mean(axis=-2)
        if self.plda is None:
            return normalize_length(mean)
        return self.plda.build_template(self.plda.project_vectors(mean), vectors.shape[-2])

    def expand_probes(self, vectors: Floats) -> Floats:
        probes = self.normalize_vectors(vectors)
        return self.plda.expand_probes(self.plda.project_vectors(probes)) if self.plda else probes
