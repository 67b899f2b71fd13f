import numpy as np
import pytest

from tests.support.audio import load_samples
from timbre.core.waveform import Waveform
from timbre.engine.frontend.channels import CORRELATED_CHANNELS, MOST_SPEECH, select_channel
from timbre.errors import ChannelRequired, NotEnoughSpeech

JOHN, JOHN_OTHER_TEXT, CORI = (load_samples(*names)[:60_000] for names in [("john",), ("john", "sample-2"), ("cori",)])
NOISE = np.random.default_rng(0).normal(0, 0.02, len(JOHN)).astype(np.float32)


@pytest.mark.parametrize("other_channel", [JOHN_OTHER_TEXT + NOISE, NOISE], ids=["noisy speech", "noise"])
def test_model_selects_valid_channel_with_highest_snr(model, other_channel):
    for channels in ((other_channel, JOHN), (JOHN, other_channel)):
        assert model.detect_speech(Waveform(channels)).samples is JOHN


def test_model_raises_channel_required_for_different_speakers(model):
    with pytest.raises(ChannelRequired):
        model.detect_speech(Waveform((JOHN, CORI)))


@pytest.mark.parametrize("other_channel", [JOHN + NOISE, NOISE], ids=["noisy copy", "noise"])
def test_correlation_policy_selects_channel_with_highest_snr(model, other_channel):
    assert select_channel(Waveform((other_channel, JOHN)), model.detector, CORRELATED_CHANNELS).samples is JOHN


@pytest.mark.parametrize(
    ("channels", "error_class"), [((JOHN, JOHN_OTHER_TEXT), ChannelRequired), ((NOISE,), NotEnoughSpeech)]
)
def test_correlation_policy_raises_for_unusable_channels(model, channels, error_class):
    with pytest.raises(error_class):
        select_channel(Waveform(channels), model.detector, CORRELATED_CHANNELS)


def test_most_speech_policy_selects_longest_speech_without_validation(model):
    short_speech, noisy_speech = CORI * (np.arange(len(CORI)) < 20_000), JOHN + NOISE
    assert select_channel(Waveform((short_speech, noisy_speech)), model.detector, MOST_SPEECH).samples is noisy_speech
    assert select_channel(Waveform((NOISE,)), model.detector, MOST_SPEECH).quality.speech_seconds == 0
