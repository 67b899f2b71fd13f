import numpy as np
import pytest
from scipy import signal

from timbre.audio import decode_audio
from timbre.resources import EXAMPLES
from timbre.training.data.augmentation import load_augmenter
from timbre.training.data.channels import DEGRADATIONS, RandomChannel
from timbre.training.data.codecs import CODECS, apply_codec
from timbre.training.progress import ProgressReporter
from timbre.training.recipes.schema import AugmentSourcesSection


@pytest.fixture(scope="module")
def samples():
    return decode_audio(EXAMPLES / "john" / "sample-1.ogg").channels[0][:32_000]


@pytest.fixture(scope="module")
def augmenter():
    return load_augmenter(AugmentSourcesSection(), 0, ProgressReporter())


def compute_peak_correlation(first, second):
    return np.abs(signal.correlate(first, second)).max() / np.linalg.norm(first) / np.linalg.norm(second)


@pytest.mark.parametrize("codec", CODECS, ids=lambda codec: f"{codec.name}-{codec.sample_rate}")
def test_apply_codec_distorts_speech_and_keeps_length(samples, codec):
    decoded = apply_codec(samples, codec, np.random.default_rng(0))
    assert len(decoded) == len(samples)
    assert 0.6 < compute_peak_correlation(decoded, samples) < 0.9999


@pytest.mark.parametrize("degradation", DEGRADATIONS, ids=lambda degradation: degradation.__name__)
def test_degrade_samples_depends_only_on_channel_seed(samples, augmenter, degradation):
    first, repeated, other = (
        RandomChannel(seed, (degradation,)).degrade_samples(samples, augmenter) for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, repeated)
    assert np.abs(first).max() == pytest.approx(1)
    assert not np.array_equal(first, other)
    assert compute_peak_correlation(first, samples) < 0.9999
