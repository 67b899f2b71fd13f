"""Target and non-target trials for calibration, with enrollments of one to many recordings."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from timbre.core.arrays import Floats, Integers, Mask
from timbre.engine.methods.protocol import Method
from timbre.engine.speaker_embedding import SpeakerEmbedding
from timbre.engine.templates import stack_templates
from timbre.errors import InvalidCorpus
from timbre.training.calibration.conditions import CalibrationExample, CalibrationSpeaker, Channel, Duration
from timbre.training.data.stages import StageRunner

SHARED_CHANNEL_DOMAIN = -1

_NONTARGET_TRIAL_COUNT = 300_000
_MIN_TARGET_TRIAL_COUNT = 20
_MIN_MULTI_SESSION_SPEAKER_COUNT = 8
_MAX_ENROLLMENT_SESSION_COUNT = 3
_TYPICAL_ENROLLMENT_SIZE = 3
_MIXED_CHANNEL_ENROLLMENT_SIZES = (2, 4, 8, 20, 20)


@dataclass(frozen=True, eq=False)
class ScoredTrials:
    """N trials. A side is an enrollment or a probe."""

    sides: list[list[SpeakerEmbedding]]
    raw_scores: Floats  # (N,)
    is_target: Mask  # (N,)
    template_indices: Integers  # (N,) into `sides`
    probe_indices: Integers  # (N,) into `sides`
    genders: Integers  # (N,) 1 or -1 if both sides are labeled, else 0
    domain_indices: Integers  # (N,) or SHARED_CHANNEL_DOMAIN
    speaker_pair_count: int  # of non-target speakers: the effective sample size, since a pair's trials are correlated

    def gather_sides(self, compute_row: Callable[[list[SpeakerEmbedding]], Any]) -> tuple[Floats, Floats]:
        """Return the (N, …) values of `compute_row` for each trial's template, and for its probe."""
        rows = np.array([*map(compute_row, self.sides)], np.float64)
        return rows[self.template_indices], rows[self.probe_indices]


def score_calibration_trials(
    method: Method,
    speakers: list[CalibrationSpeaker],
    channel_groups: Sequence[list[CalibrationSpeaker]],
    stages: StageRunner,
) -> ScoredTrials:
    """Pair speakers only within a domain or a channel group: impostors from elsewhere are too easy to reject."""
    if (multi_session_count := _count_multi_session_speakers(speakers)) < _MIN_MULTI_SESSION_SPEAKER_COUNT:
        stages.progress.report_warning(
            f"Only {multi_session_count} calibration speakers have two sessions, fewer than "
            f"{_MIN_MULTI_SESSION_SPEAKER_COUNT}, so scores will overstate the evidence against a target speaker in a "
            "new session. False accepts are not affected."
        )
    cross_session = multi_session_count >= _MIN_MULTI_SESSION_SPEAKER_COUNT
    domains = sorted({speaker.domain for speaker in speakers})
    domain_groups = [[speaker for speaker in speakers if speaker.domain == domain] for domain in domains]
    groups = [*enumerate(domain_groups), *((SHARED_CHANNEL_DOMAIN, group) for group in channel_groups if group)]
    rng, trials_per_speaker = stages.create_rng(), _NONTARGET_TRIAL_COUNT // len(speakers)
    sides: list[list[SpeakerEmbedding]] = []
    blocks = []
    stages.progress.start_stage("calibration trials", len(groups))
    for domain_index, group in groups:
        for block in _score_group(method, group, sides, trials_per_speaker, cross_session, rng):
            blocks.append((*block, np.full(len(block[0]), domain_index)))
        stages.progress.advance_stage()
    raw_scores, is_target, *columns = (np.concatenate(column) for column in zip(*blocks, strict=True))
    if is_target.sum() < _MIN_TARGET_TRIAL_COUNT or is_target.all():
        raise InvalidCorpus(
            "Calibration requires speakers with two different recordings each, or with one of at least five seconds, "
            "and two speakers of one gender and domain."
        )
    speaker_pair_count = sum(int(_build_nontarget_mask(group).sum()) for group in domain_groups) // 2
    template_indices, probe_indices, genders, domain_indices = columns
    return ScoredTrials(
        sides, raw_scores, is_target, template_indices, probe_indices, genders, domain_indices, speaker_pair_count
    )


def _score_group(
    method: Method,
    speakers: list[CalibrationSpeaker],
    sides: list[list[SpeakerEmbedding]],
    trials_per_speaker: int,
    cross_session: bool,
    rng: Generator,
) -> Iterator[tuple[Any, ...]]:
    """Append the group's probes and enrollments to `sides`, and yield the columns of each speaker's trials."""
    genders, nontarget_mask = _encode_genders(speakers), _build_nontarget_mask(speakers)
    examples = [example for speaker in speakers for example in speaker.examples]
    speaker_indices = np.repeat(np.arange(len(speakers)), [len(speaker.examples) for speaker in speakers])
    first_probe_index = len(sides)
    sides += ([example.embedding] for example in examples)
    # Sample each duration equally often: long probes are rare, and their thresholds need trials too.
    duration_counts = Counter(example.duration for example in examples)
    sampling_weights = np.array([1 / duration_counts[example.duration] for example in examples])
    for speaker_index, speaker in enumerate(speakers):
        enrollments = list(_generate_enrollments(speaker.examples, rng))
        nontarget_indices = np.flatnonzero(nontarget_mask[speaker_index, speaker_indices])
        order = np.argsort(rng.exponential(size=len(nontarget_indices)) / sampling_weights[nontarget_indices])
        nontarget_count = trials_per_speaker // len(enrollments) + 1
        target_indices = np.flatnonzero(speaker_indices == speaker_index)
        probe_indices = np.concatenate([target_indices, nontarget_indices[order[:nontarget_count]]])
        first_template_index = len(sides)
        sides += ([example.embedding for example in enrollment] for enrollment in enrollments)
        templates = stack_templates(map(method.build_template, sides[first_template_index:]))
        scores = method.score_templates(templates, [examples[index].embedding for index in probe_indices])
        is_valid = np.ones(scores.shape, bool)
        is_valid[:, : len(target_indices)] = [
            [_is_independent(enrollment, probe, cross_session) for probe in speaker.examples]
            for enrollment in enrollments
        ]
        rows, columns = np.nonzero(is_valid)
        probe_speakers = speaker_indices[probe_indices[columns]]
        yield (
            scores[is_valid].astype(np.float64),
            probe_speakers == speaker_index,
            first_template_index + rows,
            first_probe_index + probe_indices[columns],
            genders[probe_speakers] * abs(genders[speaker_index]),
        )


def _count_multi_session_speakers(speakers: Sequence[CalibrationSpeaker]) -> int:
    return sum(len({example.session_id for example in speaker.examples}) > 1 for speaker in speakers)


def _encode_genders(speakers: Sequence[CalibrationSpeaker]) -> Integers:
    return np.array([{"f": 1, "m": -1}.get(speaker.gender, 0) for speaker in speakers])


def _build_nontarget_mask(speakers: Sequence[CalibrationSpeaker]) -> Mask:
    genders = _encode_genders(speakers)
    return (np.outer(genders, genders) >= 0) & ~np.eye(len(speakers), dtype=bool)


def _generate_enrollments(examples: list[CalibrationExample], rng: Generator) -> Iterator[list[CalibrationExample]]:
    def sample_examples(candidates: list[CalibrationExample], count: int) -> list[CalibrationExample]:
        return [candidates[index] for index in rng.permutation(len(candidates))[:count]]

    session_ids = list(dict.fromkeys(example.session_id for example in examples))
    for channel in (Channel.ORIGINAL, *Channel):  # the original channel has double weight
        channel_examples = [example for example in examples if example.channel == channel]
        full_examples = [example for example in channel_examples if example.duration == Duration.FULL]
        for session_id in session_ids[:_MAX_ENROLLMENT_SESSION_COUNT]:
            session_examples = [example for example in full_examples if example.session_id == session_id]
            size = min(_TYPICAL_ENROLLMENT_SIZE, len(session_examples) - (len(session_ids) == 1))
            yield from filter(None, [sample_examples(session_examples, 1), sample_examples(session_examples, size)])
        other_examples = [example for example in channel_examples if example.duration != Duration.FULL]
        yield from ([example] for example in sample_examples(other_examples, 2))
        excluded_id = session_ids[rng.integers(len(session_ids))]
        remaining_examples = [example for example in full_examples if example.session_id != excluded_id]
        yield from filter(None, [remaining_examples, full_examples])
    full_examples = [example for example in examples if example.duration == Duration.FULL]
    yield from filter(None, (sample_examples(full_examples, size) for size in _MIXED_CHANNEL_ENROLLMENT_SIZES))


def _is_independent(enrollment: list[CalibrationExample], probe: CalibrationExample, cross_session: bool) -> bool:
    if cross_session:
        return all(example.session_id != probe.session_id for example in enrollment)
    return all(example.recording_indices.isdisjoint(probe.recording_indices) for example in enrollment)
