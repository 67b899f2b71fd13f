import numpy as np
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import norm

from tests.support.supervectors import make_random_gmm, sample_frames
from timbre.engine.methods import gmm_ubm


def compute_mean_log_likelihood(gmm, frames):
    log_densities = norm.logpdf(frames[:, None], gmm.means, np.sqrt(gmm.variances)).sum(axis=2)
    return logsumexp(log_densities + np.log(gmm.weights), axis=1).mean()


def test_gmm_ubm_score_is_mean_frame_log_likelihood_ratio(monkeypatch):
    monkeypatch.setattr(gmm_ubm, "MAX_TEMPORARY_ELEMENTS", 2000)  # forces several blocks of templates
    rng = np.random.default_rng(1)
    ubm = make_random_gmm(rng, component_count=8, feature_count=6)
    enrollments = [ubm.accumulate_statistics(sample_frames(rng, ubm, 200, offset=0.2 * shift)) for shift in range(3)]
    offsets = np.array([gmm_ubm.estimate_speaker_offset(ubm, statistics, 8) for statistics in enrollments])
    frames = sample_frames(rng, ubm, 100, offset=0.4)

    expected = [
        compute_mean_log_likelihood(ubm.adapt_means(statistics, 8), frames) - compute_mean_log_likelihood(ubm, frames)
        for statistics in enrollments
    ]

    assert_allclose(gmm_ubm.score_frames(ubm, offsets, frames, top_count=8), expected)
    assert_allclose(gmm_ubm.score_frames(ubm, offsets, frames, top_count=5), expected, atol=1e-3)
    lower_bounds = gmm_ubm.score_statistics(ubm, offsets, ubm.accumulate_statistics(frames)[None])[:, 0]
    assert (lower_bounds <= expected).all()
    assert_allclose(lower_bounds, expected, atol=0.05)
