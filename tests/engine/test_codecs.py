import numpy as np
import pytest

from timbre.engine.codecs import decode_embedding, decode_template, encode_embedding, encode_template
from timbre.engine.templates import TemplateLayout
from timbre.results import AudioQuality

LAYOUT = TemplateLayout({"method": TemplateLayout({"weights": 2, "scale": 1}), "measures": 1})


def test_embedding_codec_uses_fixed_byte_layout():
    content = np.array([2.5, 20, 4000, 0.25, 1, -2], "<f4").tobytes()
    embedding = decode_embedding(content)
    assert embedding.quality == AudioQuality(speech_seconds=2.5, snr_db=20, bandwidth_hz=4000, clipping=0.25)
    assert embedding.vector.tolist() == [1, -2]
    assert encode_embedding(embedding) == content


def test_template_codec_stores_fields_in_layout_order():
    content = encode_template(LAYOUT.build_template(measures=[4.0], method=[1.0, 2, 3]))
    assert content == np.array([1, 2, 3, 4], "<f4").tobytes()
    templates = decode_template(content, LAYOUT).to_batch()
    assert templates.get_section("method").get_field("scale").tolist() == [[3]]
    assert templates.get_field("measures").tolist() == [[4]]


def test_template_of_wrong_length_raises_value_error():
    with pytest.raises(ValueError, match="12 bytes; expected 16"):
        decode_template(bytes(12), LAYOUT)
    with pytest.raises(ValueError, match="3 values; expected 4"):
        LAYOUT.build_template(method=[1.0, 2], measures=[4.0])
