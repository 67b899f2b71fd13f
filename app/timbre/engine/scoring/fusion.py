"""Weighted fusion of back ends, with adaptive symmetric score normalization (AS-norm; Matějka et al., 2017)."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from timbre.core.arrays import Floats
from timbre.core.float16 import convert_to_float32, multiply_matrices
from timbre.engine.scoring.backend import Backend
from timbre.engine.templates import SpeakerTemplate, TemplateBatch, TemplateLayout, build_slices


@dataclass(frozen=True, eq=False)
class ScoreFusion:
    """Each back end scores its own slice of the concatenated vector. The score is their weighted sum."""

    backends: tuple[Backend, ...]
    weights: tuple[float, ...]
    cohort: Floats | None  # (K, concatenated length); each row averages several impostors
    cohort_top_fraction: float = 0.1
    min_deviation: float = 1e-4

    @cached_property
    def column_slices(self) -> list[slice]:
        return build_slices(len(backend.projection.mean) for backend in self.backends)

    @cached_property
    def template_layout(self) -> TemplateLayout:
        weight_count = len(self._compute_weights(np.ones((1, self.column_slices[-1].stop), np.float32)))
        normalization_fields = {} if self.cohort is None else {"cohort_scale": 1, "cohort_shift": 1}
        return TemplateLayout({"weights": weight_count, **normalization_fields})

    def normalize_vectors(self, vectors: Floats) -> Floats:
        """Return unit vectors whose dot product is the weighted mean of the back ends' cosines."""
        blocks = [
            backend.normalize_vectors(block) * weight**0.5 for backend, weight, block in self._split_vectors(vectors)
        ]
        return np.concatenate(blocks, axis=-1) / sum(self.weights) ** 0.5

    def build_template(self, vectors: Floats) -> SpeakerTemplate:
        weights = self._compute_weights(vectors)
        if self.cohort is None:
            return self.template_layout.build_template(weights=weights)
        scale, shift = self._compute_normalization(self._cohort_probes @ weights)
        return self.template_layout.build_template(weights=weights, cohort_scale=[scale], cohort_shift=[shift])

    def score_templates(self, templates: TemplateBatch, vectors: Floats) -> Floats:
        probes = self._expand_probes(vectors)
        raw_scores = multiply_matrices(templates.get_field("weights"), probes.T)
        if self.cohort is None:
            return raw_scores
        # Both normalizations are affine in the raw score, so one matrix product still scores a whole gallery.
        probe_scales, probe_shifts = self._compute_normalization(probes @ self._cohort_weights.T)
        template_scales, template_shifts = (
            np.ascontiguousarray(convert_to_float32(templates.get_field(name)), probe_scales.dtype)
            for name in ("cohort_scale", "cohort_shift")
        )
        return raw_scores * (template_scales + probe_scales) + (template_shifts + probe_shifts)

    def _split_vectors(self, vectors: Floats) -> Iterator[tuple[Backend, float, Floats]]:
        blocks = (vectors[..., column_slice] for column_slice in self.column_slices)
        return zip(self.backends, self.weights, blocks, strict=True)

    def _compute_weights(self, vectors: Floats) -> Floats:
        blocks = [weight * backend.compute_weights(block) for backend, weight, block in self._split_vectors(vectors)]
        return np.concatenate(blocks, axis=-1)

    def _expand_probes(self, vectors: Floats) -> Floats:
        return np.hstack([backend.expand_probes(block) for backend, _, block in self._split_vectors(vectors)])

    def _compute_normalization(self, cohort_scores: Floats) -> tuple[Floats, Floats]:
        """Return the scale and shift that give the top cohort scores zero mean and unit variance."""
        top_count = max(2, int(self.cohort_top_fraction * cohort_scores.shape[-1]))
        top_scores = np.partition(cohort_scores, -top_count)[..., -top_count:]
        scale = 1 / np.maximum(top_scores.std(axis=-1), self.min_deviation)
        return scale, -scale * top_scores.mean(axis=-1)

    @cached_property
    def _cohort_probes(self) -> Floats:
        assert self.cohort is not None
        return self._expand_probes(self.cohort)

    @cached_property
    def _cohort_weights(self) -> Floats:
        assert self.cohort is not None
        return self._compute_weights(self.cohort[:, None])
