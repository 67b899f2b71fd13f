import numpy as np

from tests.support.audio import make_wav
from tests.support.service import assert_success
from timbre.audio import decode_audio

PROBE_WAV = make_wav("john", "sample-4")


def test_embed_returns_library_vector(client, model):
    expected = model.export_embedding(model.extract_embedding(decode_audio(PROBE_WAV)))
    np.testing.assert_allclose(
        assert_success(client.post_audio("/v1/embed", PROBE_WAV))["embedding"], expected, atol=1e-4
    )
