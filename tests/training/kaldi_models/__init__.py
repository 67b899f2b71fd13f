"""Two tiny models that Kaldi 5.5.1172 trained on synthetic speakers, with its i-vectors and scores for examples/.

With Kaldi's programs on PATH, `python -m tests.training.kaldi_models` trains them again.
"""

from pathlib import Path

from tests.support.audio import PROBE_NAMES, SPEAKERS, encode_with_soundfile, load_samples

KALDI_MODELS = Path(__file__).parent
SAMPLE_RATES = {"voxceleb": 16_000, "sre10": 8000}
RECORDING_IDS = [f"{speaker}.{name}" for speaker in SPEAKERS for name in ("enroll", *PROBE_NAMES)]
ENROLLMENTS = {
    f"{speaker}.{count}": [f"{speaker}.{name}" for name in ("enroll", *PROBE_NAMES)[:count]]
    for speaker in SPEAKERS
    for count in (1, 3)
}
PROBE_IDS = [f"{speaker}.{name}" for speaker in SPEAKERS for name in PROBE_NAMES[2:]]


def encode_recording(recording_id, recipe_name):
    return encode_with_soundfile(load_samples(*recording_id.split(".")), SAMPLE_RATES[recipe_name])
