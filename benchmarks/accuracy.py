"""Error rates per condition, by gender, by amount of speech and by configured false-accept rate.

    python -m benchmarks.accuracy DIRECTORY... [--model DIR]

Each DIRECTORY is one condition, with a list.tsv (speaker, session, gender, role) and a trials.tsv.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.common import create_parser, group_probes_by_session, read_condition
from benchmarks.tables import print_table
from timbre.bundles import load_model
from timbre.core.spectrum import SAMPLE_RATE
from timbre.core.waveform import Waveform
from timbre.corpus import SkippedRecording
from timbre.engine.model import Model
from timbre.engine.speaker_embedding import SpeakerEmbedding
from timbre.errors import AudioError
from timbre.evaluation import Enrollment, TrialList, embed_corpus, score_trials

type ExtractionResults = dict[int, SpeakerEmbedding | SkippedRecording]

GENDER_LABELS = {"f": "women", "m": "men"}
LONG_PROBE_SECONDS = 60
SUMMARY_COLUMNS = {
    "EER": "eer",
    "from": "eer_low",
    "to": "eer_high",
    "minDCF08": "min_dcf08",
    "Cllr": "cllr",
    "False accepts": "false_accept",
    "False rejects": "false_reject",
    "Failures to acquire": "refused",
}


def filter_by_gender(trial_list: TrialList, gender: str) -> TrialList:
    mask = np.array([entry.gender == gender for entry in trial_list.entries])[trial_list.probe_indices]
    return replace(
        trial_list,
        enrollment_indices=trial_list.enrollment_indices[mask],
        probe_indices=trial_list.probe_indices[mask],
        is_target=trial_list.is_target[mask],
    )


def resize_enrollments(trial_list: TrialList, recording_count: int) -> TrialList:
    """Truncate each enrollment, or pad it with the speaker's probes. Only the non-target trials remain valid."""
    enrollments = []
    for enrollment in trial_list.enrollments:
        speaker_id = trial_list.entries[enrollment.entry_indices[0]].speaker_id
        other_indices = [
            index
            for index, entry in enumerate(trial_list.entries)
            if entry.speaker_id == speaker_id and index not in enrollment.entry_indices
        ]
        enrollments.append(Enrollment(enrollment.id, (*enrollment.entry_indices, *other_indices)[:recording_count]))
    return replace(trial_list, enrollments=enrollments)


def embed_long_probes(model: Model, trial_list: TrialList) -> ExtractionResults:
    """Replace each probe by the concatenated probes of its session, followed by those of the speaker's others."""
    sessions, entries, results = group_probes_by_session(trial_list), trial_list.entries, {}
    for (speaker_id, session_id), probe_indices in sessions.items():
        other_sessions = [key for key in sessions if key[0] == speaker_id and key[1] != session_id]
        indices = probe_indices + [index for key in other_sessions for index in sessions[key]]
        samples = np.concatenate([entries[index].load_waveform().channels[0] for index in indices])
        try:
            result = model.extract_embedding(Waveform((samples[: LONG_PROBE_SECONDS * SAMPLE_RATE],)))
        except AudioError as error:
            result = SkippedRecording(entries[probe_indices[0]].id, str(error))
        results |= dict.fromkeys(probe_indices, result)
    return results


def measure_false_accepts(model: Model, trial_list: TrialList, results: ExtractionResults) -> list[float]:
    long_results = results | embed_long_probes(model, trial_list)
    cases = [
        *((filter_by_gender(trial_list, gender), results, 0.01) for gender in GENDER_LABELS),
        *((resize_enrollments(trial_list, count), results, 0.01) for count in (1, 20)),
        *((each, long_results, 0.01) for each in (trial_list, resize_enrollments(trial_list, 20))),
        *((trial_list, results, max_false_accept) for max_false_accept in (0.001, 0.0001)),
    ]
    return [score_trials(model, *case).metrics["false_accept"] for case in cases]


def measure_false_rejects(model: Model, trial_list: TrialList, results: ExtractionResults) -> list[float]:
    default, strict = (score_trials(model, trial_list, results, rate).metrics for rate in (0.01, 0.001))
    return [
        default["false_reject_at_1"],
        default["false_reject_at_0_1"],
        default["false_reject"],
        strict["false_reject"],
    ]


def run_benchmark() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("directories", nargs="+", type=Path, metavar="DIRECTORY")
    parser.add_argument("--model", type=Path, help="a bundle directory; default: the shipped model")
    options = parser.parse_args()
    model = load_model(options.model)

    summary_rows, false_accept_rows, false_reject_rows = [], [], []
    for directory in options.directories:
        trial_list = read_condition(directory)
        results = dict(enumerate(embed_corpus(model, trial_list.entries, jobs=2)))
        metrics = score_trials(model, trial_list, results).metrics
        summary_rows.append([directory.name, *(metrics[key] for key in SUMMARY_COLUMNS.values())])
        false_accept_rows.append([directory.name, *measure_false_accepts(model, trial_list, results)])
        for gender, label in GENDER_LABELS.items():
            rates = measure_false_rejects(model, filter_by_gender(trial_list, gender), results)
            false_reject_rows.append([directory.name, label, *rates])

    summary_rows.append(["mean", *np.mean([row[1:] for row in summary_rows], axis=0)])
    print_table(["Condition", *SUMMARY_COLUMNS], summary_rows)
    amounts = "1 recording", "20 recordings", "60 s probe", "20 recordings, 60 s probe"
    print_table(["False accepts", *GENDER_LABELS.values(), *amounts, "set to 0.1%", "set to 0.01%"], false_accept_rows)
    print_table(["False rejects", "", "at 1% false accepts", "at 0.1%", "set to 1%", "set to 0.1%"], false_reject_rows)


if __name__ == "__main__":
    run_benchmark()
