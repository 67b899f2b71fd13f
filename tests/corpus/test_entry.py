import numpy as np

from tests.support.audio import encode_with_soundfile, load_samples, make_wav
from timbre.corpus import CorpusEntry, MemorySource


def test_load_waveform_decodes_source_without_file():
    entry = CorpusEntry(MemorySource(make_wav("john")), "recording-1", start=1, end=3)
    assert (entry.path, entry.is_missing, entry.make_path_absolute()) == (None, False, entry)
    assert len(entry.load_waveform().channels[0]) == 32_000


def test_load_waveform_selects_channel():
    samples = np.stack([load_samples("john")[:32_000], load_samples("cori")[:32_000]], axis=1)
    entry = CorpusEntry(MemorySource(encode_with_soundfile(samples)), "call", channel=1)
    (channel,) = entry.load_waveform().channels
    np.testing.assert_allclose(channel, samples[:, 1], atol=1e-3)
