import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.audio import encode_with_soundfile, synthesize_utterance
from tests.training.kaldi_models import (
    ENROLLMENTS,
    KALDI_MODELS,
    PROBE_IDS,
    RECORDING_IDS,
    SAMPLE_RATES,
    encode_recording,
)

GAUSSIAN_COUNTS = {"voxceleb": 24, "sre10": 22}  # more than the 20 that Gaussian selection keeps
RANK = 16


def write_data_directory(directory, recordings, groups):
    directory.mkdir()
    for recording_id, content in recordings.items():
        (directory / recording_id).write_bytes(content)
    (directory / "wav.scp").write_text("".join(f"{key} {directory / key}\n" for key in recordings))
    (directory / "spk2utt").write_text("".join(f"{key} {' '.join(group)}\n" for key, group in groups.items()))
    (directory / "utt2spk").write_text("".join(f"{item} {key}\n" for key, group in groups.items() for item in group))


speakers = {f"s{speaker}": [f"s{speaker}.{index}" for index in range(5)] for speaker in range(30)}
training_samples = {
    recording_id: synthesize_utterance(speaker_index, utterance_index, seed=1)
    for speaker_index, group in enumerate(speakers.values())
    for utterance_index, recording_id in enumerate(group)
}
for recipe_name, sample_rate in SAMPLE_RATES.items():
    with TemporaryDirectory() as temporary_directory:
        train, test = Path(temporary_directory, "train"), Path(temporary_directory, "test")
        recordings = {key: encode_with_soundfile(samples, sample_rate) for key, samples in training_samples.items()}
        write_data_directory(train, recordings, speakers)
        write_data_directory(test, {key: encode_recording(key, recipe_name) for key in RECORDING_IDS}, ENROLLMENTS)
        (test / "trials").write_text("".join(f"{key} {probe_id}\n" for key in ENROLLMENTS for probe_id in PROBE_IDS))
        arguments = recipe_name, train, test, str(GAUSSIAN_COUNTS[recipe_name]), str(RANK)
        subprocess.run([KALDI_MODELS / "train.sh", *arguments], cwd=KALDI_MODELS / recipe_name, check=True)
