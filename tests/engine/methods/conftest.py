import pytest

from tests.support.audio import SPEAKERS, load_samples


@pytest.fixture(scope="session")
def utterances(model):
    """One utterance of each example speaker."""
    return [model.detector.detect_speech(load_samples(speaker, "sample-1")) for speaker in SPEAKERS]
