"""Synthetic recordings sampled from a known supervector model."""

from itertools import pairwise

import numpy as np

from timbre.core.gmm import Gmm
from timbre.core.statistics import stack_statistics
from timbre.core.subspace import FactorAnalysisModel


def make_random_gmm(rng, component_count=4, feature_count=3, mean_deviation=1.5):
    means = mean_deviation * rng.normal(size=(component_count, feature_count))
    return Gmm(rng.dirichlet(np.full(component_count, 20)), means, rng.uniform(0.5, 2, means.shape))


def make_random_subspace(rng, ubm, rank, scale=0.3):
    return FactorAnalysisModel.from_loadings(
        ubm.means, ubm.variances, scale * rng.normal(size=(*ubm.means.shape, rank))
    )


def compute_unwhitened_loadings(subspace):
    """Return the (C, D, R) matrix T of the papers."""
    return subspace.loadings * np.sqrt(subspace.variances)[:, :, None]


def sample_frames(rng, gmm, frame_count, offset=0.0):
    component_indices = rng.choice(len(gmm.weights), frame_count, p=gmm.weights)
    return rng.normal((gmm.means + offset)[component_indices], np.sqrt(gmm.variances[component_indices]))


def accumulate_recordings(ubm, recordings):
    return stack_statistics(ubm.accumulate_statistics(frames, second_order=True) for frames in recordings)


def assert_nondecreasing(objectives, tolerance=1e-9):
    assert all(after >= before - tolerance for before, after in pairwise(objectives)), objectives
    assert objectives[-1] > objectives[0]


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def compute_outer_product(loadings):
    """Return T Tᵀ, which is invariant to a rotation of the latent factors."""
    flat = loadings.reshape(-1, loadings.shape[-1])
    return flat @ flat.T
