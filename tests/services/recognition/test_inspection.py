import numpy as np
import pytest

from tests.support.audio import encode_with_soundfile, load_samples
from tests.support.service import assert_problem, assert_success

pytestmark = pytest.mark.sqlite_only


def test_inspect_returns_same_segments_and_quality_as_verify(client):
    audio = encode_with_soundfile(np.concatenate([np.zeros(48_000, np.float32), load_samples("cori", "sample-1")]))
    inspection = assert_success(client.create_key("verify").post_audio("/v1/inspect", audio))
    assert_success(client.enroll_speaker("cori"))
    verification = assert_success(client.verify_speaker("cori", audio))
    assert (inspection["segments"], inspection["quality"]) == (verification["segments"], verification["quality"])
    assert inspection["segments"][0][0] > 2.8
    assert inspection["peaks"][0] == 0 < max(inspection["peaks"]) <= 1
    assert inspection["min_enroll_seconds"] == 8


@pytest.mark.parametrize("sample_count", [10, 32_000])
def test_inspect_describes_silence_without_error(client, sample_count):
    inspection = assert_success(
        client.post_audio("/v1/inspect", encode_with_soundfile(np.zeros(sample_count, np.float32)))
    )
    assert (inspection["speech_seconds"], inspection["segments"]) == (0, [])


def test_inspect_requires_audio_scope(client):
    assert_problem(client.create_key("admin").post_audio("/v1/inspect", b"audio"), 403, "forbidden")
