"""Error rates and decision times of streaming verification, compared with `verify` on the same audio.

    python -m benchmarks.streaming DIRECTORY... [--model DIR]

Each DIRECTORY has a list.tsv and a trials.tsv. Each probe is streamed alone, and as a long call that concatenates the
probes of its session. A rejected stream runs until its audio ends or it reaches the policy's limit.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.common import create_parser, group_probes_by_session, read_condition
from benchmarks.tables import print_table
from timbre.bundles import load_model
from timbre.core.spectrum import SAMPLE_RATE
from timbre.core.waveform import Waveform
from timbre.engine.decision import reaches_threshold
from timbre.engine.model import Model
from timbre.engine.speaker_embedding import SpeakerEmbedding
from timbre.engine.streaming import EARLY_STOP, STEP_SECONDS, StreamAnalyzer
from timbre.engine.templates import TemplateBatch, stack_templates
from timbre.errors import AudioError
from timbre.evaluation import TrialList, embed_corpus

STEP_SAMPLE_COUNT = round(STEP_SECONDS * SAMPLE_RATE)
COLUMNS = (
    "Condition",
    "Audio",
    "Non-target trials",
    "False accepts, %",
    "(verify)",
    "False rejects, %",
    "(verify)",
    "Accepted early, %",
    "Median seconds to accept",
    "to reject",
)


@dataclass(frozen=True)
class ProbeStream:
    samples: np.ndarray
    enrollment_indices: np.ndarray  # (trials,)
    is_target: np.ndarray  # (trials,)


def iterate_streams(trial_list: TrialList, concatenate: bool) -> Iterator[ProbeStream]:
    """A concatenated stream starts at every third probe of a session, and cycles through the others."""
    for probe_indices in group_probes_by_session(trial_list).values():
        signals = [trial_list.entries[index].load_waveform().channels[0] for index in probe_indices]
        for start in range(0, len(probe_indices), 3 if concatenate else 1):
            trial_mask = trial_list.probe_indices == probe_indices[start]
            samples = np.concatenate(signals[start:] + signals[:start]) if concatenate else signals[start]
            yield ProbeStream(samples, trial_list.enrollment_indices[trial_mask], trial_list.is_target[trial_mask])


def verify_embedding(
    model: Model, templates: TemplateBatch, probe: SpeakerEmbedding, max_false_accept: float
) -> np.ndarray:
    thresholds = model.compute_thresholds(templates, [probe], max_false_accept)
    return reaches_threshold(model.score_templates(templates, [probe]), thresholds)[:, 0]


def verify_samples(model: Model, templates: TemplateBatch, samples: np.ndarray, max_false_accept: float) -> np.ndarray:
    try:
        return verify_embedding(model, templates, model.extract_embedding(Waveform((samples,))), max_false_accept)
    except AudioError:
        return np.zeros(len(templates), bool)


def simulate_stream(model: Model, templates: TemplateBatch, samples: np.ndarray, max_false_accept: float) -> np.ndarray:
    """Return (4, templates): accepted, accepted early, seconds to the decision, and accepted by `verify`."""
    analyzer, accept_seconds = StreamAnalyzer(model, EARLY_STOP, max_false_accept), np.full(len(templates), np.inf)
    for end in range(STEP_SAMPLE_COUNT, len(samples) + 1, STEP_SAMPLE_COUNT):
        analysis = analyzer.analyze_step(samples[end - STEP_SAMPLE_COUNT : end])
        if analysis.may_accept:
            [probe] = model.extract_embeddings([analysis.utterance])
            accept_mask = verify_embedding(model, templates, probe, analyzer.early_false_accept_rate)
            if accept_mask.any():
                accept_mask &= verify_samples(model, templates, samples[:end], analyzer.early_false_accept_rate)
                accept_seconds[accept_mask] = np.minimum(accept_seconds[accept_mask], analyzer.elapsed_seconds)
        if analyzer.is_at_limit:
            samples = samples[:end]
            break
    accepted_early = np.isfinite(accept_seconds)
    accepted = accepted_early | verify_samples(model, templates, samples, analyzer.final_false_accept_rate)
    decision_seconds = np.minimum(accept_seconds, len(samples) / SAMPLE_RATE)
    accepted_by_verify = verify_samples(model, templates, samples, max_false_accept)
    return np.array([accepted, accepted_early, decision_seconds, accepted_by_verify])


def build_templates(model: Model, trial_list: TrialList) -> TemplateBatch:
    templates = []
    for enrollment in trial_list.enrollments:
        results = embed_corpus(model, [trial_list.entries[index] for index in enrollment.entry_indices])
        templates.append(model.build_template([result for result in results if isinstance(result, SpeakerEmbedding)]))
    return stack_templates(templates)


def measure_condition(model: Model, directory: Path, max_false_accept: float) -> Iterator[list[str]]:
    trial_list = read_condition(directory)
    templates = build_templates(model, trial_list)
    for concatenate in (False, True):
        outcomes = []
        for stream in iterate_streams(trial_list, concatenate):
            outcome = simulate_stream(model, templates[stream.enrollment_indices], stream.samples, max_false_accept)
            outcomes.append(np.vstack([stream.is_target, outcome]))
        is_target, accepted, accepted_early, decision_seconds, accepted_by_verify = np.hstack(outcomes)
        is_target, accepted = is_target == 1, accepted == 1
        yield [
            directory.name,
            "long call" if concatenate else "one recording",
            f"{(~is_target).sum():,}",
            *(f"{100 * mask[~is_target].mean():.2f}" for mask in (accepted, accepted_by_verify)),
            *(f"{100 - 100 * mask[is_target].mean():.1f}" for mask in (accepted, accepted_by_verify)),
            f"{100 * accepted_early[is_target].mean():.0f}",
            *(f"{np.median(decision_seconds[mask]):.1f}" for mask in (is_target & accepted, ~is_target & ~accepted)),
        ]


def run_benchmark() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("directories", nargs="+", type=Path, metavar="DIRECTORY")
    parser.add_argument("--model", type=Path, help="a bundle directory; default: the shipped model")
    parser.add_argument("--max-false-accept", type=float, default=0.01)
    options = parser.parse_args()
    model = load_model(options.model)
    rows = (row for path in options.directories for row in measure_condition(model, path, options.max_false_accept))
    print_table(COLUMNS, rows)


if __name__ == "__main__":
    run_benchmark()
