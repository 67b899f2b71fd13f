"""Gaussian mixture models: the universal background model (UBM), its EM training and MAP adaptation.

C is the number of components, D of features, T of frames. Every update preserves the model's dtype.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from timbre.core.arrays import Floats, Integers
from timbre.core.jit import compile_kernel
from timbre.core.statistics import BaumWelchStatistics

VARIANCE_FLOOR = 0.01  # fraction of the feature's global variance
MIN_VARIANCE = 1e-4  # absolute floor, for a constant feature
MIN_COUNT = 3.0  # a component with a lower count is reinitialized
LOG_2PI = float(np.log(2 * np.pi))

_SPLIT_DEVIATIONS = 0.2
_PRUNING_EXPONENT = 0.7  # posteriors below eps ** 0.7 of a frame's largest (1 / 70,000 in float32) are pruned
_BLOCK_ELEMENTS = 1 << 19  # elements of the (T, C) matrix per block, sized for the CPU cache
_MIN_BLOCK_COLUMNS = 256  # keeps the expanded frames of a small mixture in the cache too
_MAX_FLOAT32_SUM_FRAMES = 1 << 14  # longer float32 sums lose precision


@dataclass(frozen=True, eq=False)
class GaussianMixture(ABC):
    """Log densities are linear in the expanded frame (1, x, products of x), so one matrix product computes them."""

    weights: Floats  # (C,)
    means: Floats  # (C, D)

    @property
    @abstractmethod
    def diagonal(self) -> Gmm:
        """This mixture with diagonal covariances."""

    @abstractmethod
    def update_parameters(self, statistics: BaumWelchStatistics) -> GaussianMixture:
        """Run the M-step. `statistics` must include second-order statistics."""

    @abstractmethod
    def _compute_natural_parameters(self) -> Floats:
        """Return the (C, expanded size) coefficients of the unweighted log densities."""

    @abstractmethod
    def _expand_frames(self, frames: Floats) -> Floats: ...

    @cached_property
    def _coefficients(self) -> Floats:
        return np.ascontiguousarray(self._compute_weighted_parameters().T, self.means.dtype)

    def _compute_weighted_parameters(self) -> Floats:
        parameters = self._compute_natural_parameters()
        parameters[:, 0] += np.log(self.weights)
        return parameters

    def compute_log_densities(self, frames: Floats) -> Floats:
        """Return the (T, C) log of each component's weighted density."""
        return self._expand_frames(frames) @ self._coefficients

    def split_frames(self, frames: Floats) -> Iterator[Floats]:
        """Split `frames` into nearly equal blocks whose log densities fit in the CPU cache."""
        block_count = -(-len(frames) * max(len(self.weights), _MIN_BLOCK_COLUMNS) // _BLOCK_ELEMENTS)
        block_length = max(64, -(-len(frames) // max(block_count, 1)))
        return (frames[start : start + block_length] for start in range(0, len(frames), block_length))

    def accumulate_statistics(self, frames: Floats, second_order: bool = False) -> BaumWelchStatistics:
        """Run the E-step. With `second_order`, which training sums over recordings, accumulate in float64."""
        feature_count = self.means.shape[1]
        column_count = len(self._coefficients) if second_order else 1 + feature_count
        use_float64 = second_order or len(frames) > _MAX_FLOAT32_SUM_FRAMES
        dtype = np.result_type(frames, self.means)
        moments = np.zeros((len(self.weights), column_count), np.float64 if use_float64 else dtype)
        log_pruning_threshold = dtype.type(_PRUNING_EXPONENT * np.log(np.finfo(dtype).eps))
        log_likelihood = 0.0
        for block in self.split_frames(frames):
            expanded = self._expand_frames(block)
            log_densities = expanded @ self._coefficients
            block_moments = np.zeros(moments.shape, dtype) if use_float64 else moments
            log_likelihood += _accumulate_moments(
                log_densities, log_densities.argmax(axis=1), log_pruning_threshold, expanded, block_moments
            )
            if use_float64:
                moments += block_moments
        counts, sums = moments[:, 0].astype(dtype), moments[:, 1 : 1 + feature_count].astype(dtype, copy=False)
        return BaumWelchStatistics(
            counts, sums, moments[:, 1 + feature_count :] if second_order else None, log_likelihood
        )

    def compute_alignment_term(self, total: BaumWelchStatistics) -> float:
        """Return Σ γ log(ω / γ): Jensen's bound (He et al., eq. 9) minus the components' log densities."""
        assert total.squares is not None
        moments = np.column_stack([total.counts, total.sums, total.squares])
        return total.log_likelihood - float(np.vdot(moments, self._compute_natural_parameters()))


@dataclass(frozen=True, eq=False)
class Gmm(GaussianMixture):
    variances: Floats  # (C, D)

    @classmethod
    def from_frames(cls, frames: Floats, component_count: int, rng: np.random.Generator) -> Gmm:
        """Initialize EM: each component has the global variance and a mean halfway to a random frame."""
        global_mean = frames.mean(axis=0, dtype=np.float64)
        variances = np.maximum(frames.var(axis=0, dtype=np.float64), MIN_VARIANCE)
        seed_frames = frames[rng.choice(len(frames), component_count, replace=component_count > len(frames))]
        parameters = (
            np.full(component_count, 1 / component_count),
            (seed_frames + global_mean) / 2,
            np.tile(variances, (component_count, 1)),
        )
        return cls(*(parameter.astype(frames.dtype) for parameter in parameters))

    @property
    def diagonal(self) -> Gmm:
        return self

    @cached_property
    def deviations(self) -> Floats:
        return np.sqrt(self.variances)

    def update_parameters(self, statistics: BaumWelchStatistics) -> Gmm:
        assert statistics.squares is not None
        active_indices, weights, means = _estimate_weights_and_means(statistics)
        variances = statistics.squares[active_indices] / statistics.counts[active_indices, None] - means**2
        parameters = weights, means, np.maximum(variances, _compute_variance_floor(statistics))
        return Gmm(*(parameter.astype(self.means.dtype) for parameter in parameters)).split_components(
            len(self.weights)
        )

    def split_components(self, component_count: int) -> Gmm:
        """Grow to `component_count` by repeatedly splitting the component with the largest weight."""
        weights, means, parent_indices = _split_heaviest_components(
            self.weights, self.means, self.deviations, component_count
        )
        return Gmm(weights, means, self.variances[parent_indices])

    def adapt_means(self, statistics: BaumWelchStatistics, relevance_factor: float) -> Gmm:
        """MAP-adapt the means: Reynolds et al. (2000), eq. 12, rearranged to allow zero counts."""
        return replace(
            self,
            means=(statistics.sums + relevance_factor * self.means) / (statistics.counts[:, None] + relevance_factor),
        )

    def _compute_natural_parameters(self) -> Floats:
        precisions = 1 / self.variances.astype(np.float64)
        linear = self.means * precisions
        constant = -0.5 * (LOG_2PI - np.log(precisions) + self.means * linear).sum(axis=1)
        return np.column_stack([constant, linear, -0.5 * precisions])

    def _expand_frames(self, frames: Floats) -> Floats:
        return np.concatenate([np.ones_like(frames[:, :1]), frames, np.square(frames)], axis=1)


@dataclass(frozen=True, eq=False)
class FullGmm(GaussianMixture):
    cholesky_factors: Floats  # (C, D, D) lower triangular; unlike covariances, they stay valid when rounded

    @classmethod
    def from_diagonal(cls, gmm: Gmm) -> FullGmm:
        return cls(gmm.weights, gmm.means, gmm.deviations[:, :, None] * np.eye(gmm.means.shape[1], dtype=bool))

    @cached_property
    def diagonal(self) -> Gmm:
        return Gmm(self.weights, self.means, np.square(self.cholesky_factors).sum(axis=2))

    def update_parameters(self, statistics: BaumWelchStatistics) -> FullGmm:
        assert statistics.squares is not None
        active_indices, weights, means = _estimate_weights_and_means(statistics)
        rows, columns = self._feature_pairs
        covariances = np.empty((len(means), *self.cholesky_factors.shape[1:]))
        covariances[:, rows, columns] = covariances[:, columns, rows] = (
            statistics.squares[active_indices] / statistics.counts[active_indices, None]
        )
        covariances -= means[:, :, None] * means[:, None, :]
        floor = np.sqrt(_compute_variance_floor(statistics))
        eigenvalues, eigenvectors = np.linalg.eigh(covariances / np.outer(floor, floor))
        roots = floor[:, None] * eigenvectors * np.sqrt(np.maximum(eigenvalues, 1))[:, None, :]
        cholesky_factors = np.linalg.cholesky(roots @ roots.mT)
        weights, means, parent_indices = _split_heaviest_components(
            weights, means, np.linalg.norm(cholesky_factors, axis=2), len(self.weights)
        )
        return FullGmm(
            *(parameter.astype(self.means.dtype) for parameter in (weights, means, cholesky_factors[parent_indices]))
        )

    def compute_selected_log_densities(self, frames: Floats, component_indices: Integers) -> Floats:
        """Return the log of the weighted densities of only the (T, K) `component_indices`."""
        return _compute_selected_log_densities(frames, component_indices, self._coefficients_by_component)

    @cached_property
    def _coefficients_by_component(self) -> Floats:
        return np.ascontiguousarray(self._compute_weighted_parameters(), self.means.dtype)

    @cached_property
    def _feature_pairs(self) -> Integers:
        """(2, D(D+1)/2) feature indices of each product, ordered by diagonal so that the squares come first."""
        indices = np.arange(self.means.shape[1])
        return np.hstack([(indices[: len(indices) - lag], indices[lag:]) for lag in indices])

    def _compute_natural_parameters(self) -> Floats:
        cholesky_factors = self.cholesky_factors.astype(np.float64)
        whitening_matrices = np.linalg.solve(cholesky_factors, np.eye(cholesky_factors.shape[1]))
        precisions = whitening_matrices.mT @ whitening_matrices
        linear = np.einsum("cij,cj->ci", precisions, self.means)
        constant = -0.5 * (LOG_2PI + 2 * np.log(np.einsum("cii->ci", cholesky_factors)) + self.means * linear).sum(
            axis=1
        )
        rows, columns = self._feature_pairs
        return np.column_stack([constant, linear, precisions[:, rows, columns] * np.where(rows == columns, -0.5, -1)])

    def _expand_frames(self, frames: Floats) -> Floats:
        feature_count = frames.shape[1]
        products = [frames[:, : feature_count - lag] * frames[:, lag:] for lag in range(feature_count)]
        return np.concatenate([np.ones_like(frames[:, :1]), frames, *products], axis=1)


@compile_kernel
def _accumulate_moments(
    log_densities: Floats, best_indices: Integers, log_pruning_threshold: float, expanded: Floats, moments: Floats
) -> float:
    """Add to `moments` and return the log-likelihood. Posterior pruning leaves about a dozen components per frame."""
    if log_densities.shape[1] != len(moments) or expanded.shape[1] < moments.shape[1]:
        raise ValueError("the shape of moments does not match log_densities and expanded")
    words = np.zeros(-(-len(moments) // 8), np.uint64)
    is_selected, densities = words.view(np.uint8), np.empty_like(log_densities[0])
    nonzero_words, selected_indices = np.empty(len(words), np.uint32), np.empty(len(is_selected), np.uint32)
    log_likelihood = 0.0
    for frame in range(len(best_indices)):
        row = log_densities[frame]
        max_log_density = row[best_indices[frame]]
        for index in range(len(row)):
            is_selected[index] = not row[index] < max_log_density + log_pruning_threshold  # NaN is selected
        # Test eight components per word, without branches, which would be mispredicted.
        nonzero_word_count = selected_count = np.uint64(0)
        for word in range(len(words)):
            nonzero_words[nonzero_word_count] = word
            nonzero_word_count += np.uint64(words[word] != 0)
        for k in range(nonzero_word_count):
            for offset in range(8):
                selected_indices[selected_count] = 8 * nonzero_words[k] + offset
                selected_count += is_selected[selected_indices[selected_count]]
        for k in range(selected_count):
            densities[k] = np.exp(row[selected_indices[k]] - max_log_density)
        total = densities[:selected_count].sum()
        log_likelihood += max_log_density + np.log(total)
        for k in range(selected_count):
            index, posterior = selected_indices[k], densities[k] / total
            for column in range(moments.shape[1]):
                moments[index, column] += posterior * expanded[frame, column]
    return log_likelihood


@compile_kernel
def _compute_selected_log_densities(frames: Floats, component_indices: Integers, coefficients: Floats) -> Floats:
    """Expand one frame at a time, in the order of `FullGmm._expand_frames`."""
    feature_count = frames.shape[1]
    if coefficients.shape[1] != (feature_count + 1) * (feature_count + 2) // 2:
        raise ValueError("the shape of coefficients does not match frames")
    log_densities, expanded = np.empty(component_indices.shape, frames.dtype), np.ones_like(coefficients[0])
    for index in range(len(frames)):
        frame, start = frames[index], 1 + feature_count
        expanded[1:start] = frame
        for lag in range(feature_count):
            products, lagged = expanded[start:], frame[lag:]
            for i in range(len(lagged)):
                products[i] = frame[i] * lagged[i]
            start += len(lagged)
        for k in range(component_indices.shape[1]):
            row, total = coefficients[component_indices[index, k]], frames.dtype.type(0)
            for i in range(len(row)):
                total += row[i] * expanded[i]
            log_densities[index, k] = total
    return log_densities


def _estimate_weights_and_means(statistics: BaumWelchStatistics) -> tuple[Integers, Floats, Floats]:
    """Return the indices, weights and means of the components with a count of at least `MIN_COUNT`."""
    active_indices = np.flatnonzero(statistics.counts >= np.minimum(MIN_COUNT, statistics.counts.max()))
    counts = statistics.counts[active_indices].astype(np.float64)
    return active_indices, counts / counts.sum(), statistics.sums[active_indices] / counts[:, None]


def _compute_variance_floor(statistics: BaumWelchStatistics) -> Floats:
    frame_count = statistics.counts.sum()
    global_variances = (
        statistics.compute_squared_errors(statistics.sums.sum(axis=0, keepdims=True) / frame_count).sum(axis=0)
        / frame_count
    )
    return np.maximum(VARIANCE_FLOOR * global_variances, MIN_VARIANCE)


def _split_heaviest_components(
    weights: Floats, means: Floats, deviations: Floats, component_count: int
) -> tuple[Floats, Floats, list[int]]:
    """Return the new weights and means, and the index of each component's parent."""
    parent_indices = list(range(len(weights)))
    added_count = component_count - len(weights)
    weights, means = np.pad(weights, (0, added_count)), np.pad(means, ((0, added_count), (0, 0)))
    for child in range(len(parent_indices), component_count):
        heaviest = int(weights.argmax())
        parent_indices.append(parent_indices[heaviest])
        perturbation = (
            _SPLIT_DEVIATIONS
            * deviations[parent_indices[child]]
            * np.random.default_rng(child).normal(size=means.shape[1])
        )
        weights[heaviest] = weights[child] = weights[heaviest] / 2
        means[child] = means[heaviest] + perturbation
        means[heaviest] -= perturbation
    return weights, means, parent_indices
