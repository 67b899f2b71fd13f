"""Samples from a known JFA model, and its posterior by dense linear algebra."""

import numpy as np
from scipy.linalg import block_diag

from tests.support.supervectors import (
    accumulate_recordings,
    compute_unwhitened_loadings,
    make_random_subspace,
    sample_frames,
)
from timbre.engine.methods.jfa import JfaModel

CONVERGED_SWEEP_COUNT = 200


def make_random_jfa(rng, ubm, residual_scale=0.2):
    return JfaModel(make_random_subspace(rng, ubm, 4), 2, np.full_like(ubm.means, residual_scale))


def build_dense_matrices(model):
    """Return the unwhitened v, u and d."""
    loadings = compute_unwhitened_loadings(model.joint_model).reshape(-1, model.joint_model.rank)
    v, u = np.split(loadings, [model.speaker_rank], axis=1)
    return v, u, np.diag((model.residual_scales * model.joint_model.deviations).ravel())


def sample_speakers(rng, ubm, model, recording_counts, frame_count=30, mean_shift=0.0):
    """Return the stacked statistics of the recordings, and their speaker labels."""
    v, u, d = build_dense_matrices(model)
    recordings = []
    for recording_count in recording_counts:
        speaker_offset = mean_shift + v @ rng.normal(size=2) + d @ rng.normal(size=len(d))
        offsets = (speaker_offset + u @ rng.normal(size=2) for _ in range(recording_count))
        recordings += [sample_frames(rng, ubm, frame_count, offset.reshape(ubm.means.shape)) for offset in offsets]
    return accumulate_recordings(ubm, recordings), np.repeat(np.arange(len(recording_counts)), recording_counts)


def flatten_statistics(model, statistics):
    """Return the counts and the centered sums, each as (recordings, C·D)."""
    centered_sums = statistics.sums - statistics.counts[:, :, None] * model.joint_model.means
    return statistics.counts.repeat(centered_sums.shape[2], axis=1), centered_sums.reshape(len(centered_sums), -1)


def compute_naive_posterior(model, statistics, loadings):
    """Return the joint mean and covariance of all latent variables, and their log-likelihood gain."""
    counts, centered_sums = (array.ravel() for array in flatten_statistics(model, statistics))
    weighted_loadings = loadings.T / np.tile(model.joint_model.variances.ravel(), len(statistics.counts))
    covariance = np.linalg.inv(np.eye(len(weighted_loadings)) + (weighted_loadings * counts) @ loadings)
    mean = covariance @ weighted_loadings @ centered_sums
    return mean, covariance, 0.5 * (mean @ weighted_loadings @ centered_sums + np.linalg.slogdet(covariance).logabsdet)


def build_speaker_loadings(model, recording_count):
    """Return the loadings of (y, x_1, …, x_H, z)."""
    v, u, d = build_dense_matrices(model)
    return np.hstack(
        [np.tile(v, (recording_count, 1)), block_diag(*[u] * recording_count), np.tile(d, (recording_count, 1))]
    )
