"""Scores a trial list with a model."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise

import numpy as np

from timbre.core.arrays import Integers
from timbre.corpus import SkippedRecording
from timbre.engine.decision import reaches_threshold
from timbre.engine.model import Model
from timbre.engine.speaker_embedding import SpeakerEmbedding
from timbre.engine.templates import SpeakerTemplate, stack_templates
from timbre.errors import InvalidRequest
from timbre.evaluation.batch_extraction import ExtractionResult, embed_corpus
from timbre.evaluation.results import Evaluation
from timbre.evaluation.trials import TrialList

_SCORES_PER_BLOCK = 8192  # take about as long as the fixed overhead of one `score_templates` call


def evaluate_model(
    model: Model,
    trial_list: TrialList,
    *,
    max_false_accept: float = 0.01,
    jobs: int = 1,
    on_progress: Callable[[], object] = lambda: None,
) -> Evaluation:
    """Score and decide every trial, with thresholds for the false-accept rate `max_false_accept`.

    Each recording that a trial uses is decoded once, on one of `jobs` threads. `on_progress` is called after each.
    """
    if not 0 < max_false_accept < 1:
        raise InvalidRequest(f"max_false_accept must be between 0 and 1, not {max_false_accept}.")
    entry_indices = trial_list.list_used_entry_indices()
    entries = [trial_list.entries[index] for index in entry_indices]
    extraction_results = {}
    for index, result in zip(entry_indices, embed_corpus(model, entries, jobs), strict=True):
        extraction_results[index] = result
        on_progress()
    return score_trials(model, trial_list, extraction_results, max_false_accept)


def score_trials(
    model: Model,
    trial_list: TrialList,
    extraction_results: Mapping[int, ExtractionResult],
    max_false_accept: float = 0.01,
) -> Evaluation:
    """`extraction_results` is keyed by index into `trial_list.entries`. Templates omit the skipped recordings."""
    embeddings = {index: result for index, result in extraction_results.items() if isinstance(result, SpeakerEmbedding)}
    skipped_recordings = [result for result in extraction_results.values() if isinstance(result, SkippedRecording)]
    template_list: list[SpeakerTemplate] = []
    template_indices = np.full(len(trial_list.enrollments), -1)  # -1 if every recording was skipped
    for enrollment_index, enrollment in enumerate(trial_list.enrollments):
        if enrolled_embeddings := [embeddings[index] for index in enrollment.entry_indices if index in embeddings]:
            template_indices[enrollment_index] = len(template_list)
            template_list.append(model.build_template(enrolled_embeddings))

    trial_count = len(trial_list.probe_indices)
    scores, accepted = np.full(trial_count, -np.inf), np.zeros(trial_count, bool)
    trial_template_indices = template_indices[trial_list.enrollment_indices]
    is_scorable = (trial_template_indices >= 0) & np.isin(trial_list.probe_indices, list(embeddings))
    if is_scorable.any():
        templates = stack_templates(template_list)
        impostor_templates = templates[_select_impostor_indices(model, trial_list, template_indices)]
        is_frame_based = next(iter(embeddings.values())).frames is not None
        for block in _split_trial_blocks(np.flatnonzero(is_scorable), trial_list.probe_indices, is_frame_based):
            block_template_indices, rows = np.unique(trial_template_indices[block], return_inverse=True)
            block_probe_indices, columns = np.unique(trial_list.probe_indices[block], return_inverse=True)
            block_templates = templates[block_template_indices]
            probes = [embeddings[index] for index in block_probe_indices.tolist()]
            scores[block] = model.score_templates(block_templates, probes)[rows, columns]
            if model.calibration is None:
                continue
            threshold_offset = model.compute_threshold_offset(impostor_templates, probes)
            thresholds = model.compute_thresholds(
                block_templates, probes, max_false_accept, threshold_offset=threshold_offset
            )
            accepted[block] = reaches_threshold(scores[block], thresholds[rows, columns])
    return Evaluation(trial_list, scores, accepted if model.calibration else None, skipped_recordings)


def _select_impostor_indices(model: Model, trial_list: TrialList, template_indices: Integers) -> Integers:
    """Select the templates that a service with these enrollments would use for the threshold offset."""
    speakers = trial_list.get_enrollment_speakers().tolist()
    enrollment_indices = np.flatnonzero(template_indices >= 0).tolist()
    template_counts: Counter[int] = Counter()
    selected_indices = []
    for index in sorted(enrollment_indices, key=lambda index: trial_list.enrollments[index].id):
        template_counts[speakers[index]] += 1
        if template_counts[speakers[index]] <= model.threshold_offset.target_template_count:
            selected_indices.append(template_indices[index])
    return np.array(selected_indices[: model.threshold_offset.max_impostor_count], int)


def _split_trial_blocks(trial_indices: Integers, probe_indices: Integers, is_frame_based: bool) -> Iterator[Integers]:
    """Group the trials by probe into blocks, each of which is scored as one matrix of templates by probes.

    In a sparse list most of that matrix is unused, so the block size balances unused scores against call overhead.
    Frame-based scoring is too expensive for unused scores, and gets one probe per block.
    """
    sorted_indices = trial_indices[np.argsort(probe_indices[trial_indices], kind="stable")]
    probe_offsets = np.unique(probe_indices[sorted_indices], return_index=True)[1].tolist()
    probes_per_block = math.ceil(math.sqrt(_SCORES_PER_BLOCK * len(probe_offsets) / len(sorted_indices)))
    for start, end in pairwise([*probe_offsets[:: 1 if is_frame_based else probes_per_block], len(sorted_indices)]):
        yield sorted_indices[start:end]
