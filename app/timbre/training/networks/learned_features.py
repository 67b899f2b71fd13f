"""Training of the learned feature extractor, by gradient descent on segments that are augmented for every step."""

import operator
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Annotated

import numpy as np
from pydantic import Field

from timbre.core.arrays import Floats, Integers
from timbre.core.lda import normalize_length
from timbre.core.spectrum import FRAME_LENGTH, FRAME_SHIFT, SAMPLE_RATE
from timbre.engine.frontend.features import LearnedFeatureExtractor
from timbre.errors import InvalidCorpus
from timbre.training.data.augmentation import Augmenter
from timbre.training.data.dataset import EntryShard, ShardedDataset
from timbre.training.data.example_loader import NO_SPEECH_MESSAGE, ExampleLoader
from timbre.training.data.stages import StageRunner
from timbre.training.networks.backpropagation import create_random_network, get_parameters, replace_parameters
from timbre.training.networks.optimizer import MuonOptimizer
from timbre.training.networks.speaker_loss import LossGradients, compute_loss_gradients
from timbre.training.recipes.features import FilterBankSection

_SPEEDS = (0.88, 0.94, 1.0, 1.06, 1.12)  # one class per speaker and speed
_FRAME_STRIDE = 2
_SEGMENT_LENGTH = 135 * FRAME_SHIFT + FRAME_LENGTH
_MICROBATCH_SIZE, _MICROBATCH_COUNT = 64, 2  # the microbatches of a step run in parallel
_BATCH_SIZE = _MICROBATCH_SIZE * _MICROBATCH_COUNT
_OUTPUTS_PER_HIDDEN_UNIT = 3
_MAX_RECORDING_LENGTH = 30 * SAMPLE_RATE
_MIN_STEP_COUNT, _MAX_EPOCH_COUNT = 20, 150
_REPORT_INTERVAL_STEPS = 100

_MATRIX_LEARNING_RATE, _BIAS_LEARNING_RATE, _CLASS_LEARNING_RATE = 0.03, 0.005, 0.2
_WEIGHT_DECAY = 0.1
_MARGIN = 0.15
_WARMUP_STEP_COUNT = 20


class LearnedSection(FilterBankSection):
    steps: int = Field(0, ge=0, le=1_000_000)
    hours: float = Field(12, gt=0, le=1000)
    centring: float = Field(0.7, ge=0, le=1)
    hidden: int = Field(128, ge=8, le=1024)
    dilations: tuple[Annotated[int, Field(ge=1, le=3)], ...] = Field((1, 1, 2), min_length=1, max_length=6)
    size: int = Field(128, ge=4, le=256)
    components: int = Field(2, ge=1, le=256)
    weight: float = Field(1, gt=0)


@dataclass(frozen=True, eq=False)
class _SegmentSampler:
    recordings: list[Floats]  # float16 samples, with the non-speech frames removed
    speaker_indices: Integers
    cumulative_weights: Floats
    filters: Floats  # (speeds, 257, bands)
    augmenter: Augmenter

    def sample_microbatch(self, rng: np.random.Generator) -> tuple[Floats, Integers]:
        """Return (segments, frames, bands) filter-bank energies and their class labels."""
        indices = np.searchsorted(self.cumulative_weights, rng.random(_MICROBATCH_SIZE) * self.cumulative_weights[-1])
        speed_indices = rng.integers(len(_SPEEDS), size=_MICROBATCH_SIZE)
        energies = []
        for index, speed_index in zip(indices, speed_indices, strict=True):
            samples = self.recordings[index]
            start = rng.integers(max(len(samples) - _SEGMENT_LENGTH, 1))
            segment = np.resize(samples[start : start + _SEGMENT_LENGTH].astype(np.float32), _SEGMENT_LENGTH)
            energies.append(self.augmenter.augment_spectrum(segment, rng) @ self.filters[speed_index])
        return np.array(energies), self.speaker_indices[indices] * len(_SPEEDS) + speed_indices


def train_learned_features(
    section: LearnedSection, dataset: ShardedDataset, stages: StageRunner
) -> LearnedFeatureExtractor:
    rng, output_size = stages.create_rng(), _OUTPUTS_PER_HIDDEN_UNIT * section.hidden
    sampler = _build_sampler(section, dataset, stages)
    steps_per_epoch = sum(map(len, sampler.recordings)) / (_SEGMENT_LENGTH * _BATCH_SIZE)
    max_step_count = max(_MIN_STEP_COUNT, int(_MAX_EPOCH_COUNT * steps_per_epoch))
    step_count = stages.clamp_size("learned.steps", section.steps, max_step_count)

    network = create_random_network(_FRAME_STRIDE * section.bands, section.hidden, section.dilations, rng, output_size)
    projection = rng.standard_normal((output_size, section.size), np.float32) * output_size**-0.5
    extractor = LearnedFeatureExtractor(
        section.build_filter_bank(), section.centring, _FRAME_STRIDE, network, projection
    )
    class_count = (sampler.speaker_indices.max() + 1) * len(_SPEEDS)
    class_weights = normalize_length(rng.standard_normal((class_count, section.size), np.float32))
    optimizer = MuonOptimizer(
        [*get_parameters(network), projection], _MATRIX_LEARNING_RATE, _BIAS_LEARNING_RATE, _WEIGHT_DECAY
    )
    losses = []
    stages.progress.start_stage("learned features", step_count)
    with ThreadPoolExecutor(stages.thread_count) as executor:
        for step in range(step_count):
            completed_fraction = step / step_count
            margin = _MARGIN * min(1, 2 * completed_fraction)
            compute_gradients = partial(_compute_microbatch_gradients, sampler, extractor, class_weights, margin)
            gradients = reduce(operator.add, executor.map(compute_gradients, rng.spawn(_MICROBATCH_COUNT)))
            learning_rate_scale = min(1, (step + 1) / _WARMUP_STEP_COUNT, 1.5 * (1 - completed_fraction))
            *parameters, projection = optimizer.update_parameters(
                [*gradients.network, gradients.projection], learning_rate_scale
            )
            extractor = replace(extractor, network=replace_parameters(network, parameters), projection=projection)
            class_step = _CLASS_LEARNING_RATE * learning_rate_scale**0.5 * gradients.class_weights
            class_weights = normalize_length(class_weights - class_step)
            losses.append(gradients.loss / _BATCH_SIZE)
            stages.progress.advance_stage()
            if len(losses) == _REPORT_INTERVAL_STEPS or step == step_count - 1:
                stages.progress.report_objective("learned features' log-probability", step + 1, -float(np.mean(losses)))
                losses.clear()
    return _whiten_outputs(extractor, sampler, rng)


def _build_sampler(section: LearnedSection, dataset: ShardedDataset, stages: StageRunner) -> _SegmentSampler:
    samples_per_entry = section.hours * 3600 * SAMPLE_RATE / len(dataset.entries)
    results = dataset.create_shards(stages).iterate_results(
        "speech for the learned features", _load_speech_samples, dataset.loader, samples_per_entry
    )
    labeled_recordings = [labeled_recording for result in results for labeled_recording in result]
    if not labeled_recordings:
        raise InvalidCorpus(NO_SPEECH_MESSAGE)
    speaker_ids, recordings = zip(*labeled_recordings, strict=True)
    _, speaker_indices, recording_counts = np.unique(speaker_ids, return_inverse=True, return_counts=True)
    # The divisor limits the weight of speakers with many recordings.
    sampling_weights = np.array([*map(len, recordings)]) / recording_counts[speaker_indices] ** 0.3
    filters = np.array([section.build_filter_bank().build_filters(speed) for speed in _SPEEDS])
    return _SegmentSampler(
        list(recordings), speaker_indices, np.cumsum(sampling_weights), filters, dataset.loader.augmenter
    )


def _load_speech_samples(
    entries: EntryShard, loader: ExampleLoader, samples_per_entry: float
) -> list[tuple[str, Floats]]:
    """Return (speaker id, samples) pairs, up to the shard's sample budget.

    Speakers with one recording are excluded if they account for less than half of the entries.
    """
    recording_counts = Counter(entry.speaker_id for entry in entries)
    multi_recording_entries = tuple(entry for entry in entries if recording_counts[entry.speaker_id] > 1)
    remaining_capacity, recordings = samples_per_entry * len(entries), []
    for example in loader.load_examples(
        multi_recording_entries if 2 * len(multi_recording_entries) > len(entries) else entries
    ):
        speech_mask = example.utterance.speech_mask
        frames = example.utterance.samples[(FRAME_LENGTH - FRAME_SHIFT) // 2 :][: len(speech_mask) * FRAME_SHIFT]
        samples = frames.reshape(-1, FRAME_SHIFT)[speech_mask].ravel()[:_MAX_RECORDING_LENGTH]
        recordings.append((example.entry.speaker_id, (samples / samples.std()).astype(np.float16)))
        remaining_capacity -= len(samples)
        if remaining_capacity <= 0:
            break
    return recordings


def _compute_microbatch_gradients(
    sampler: _SegmentSampler,
    extractor: LearnedFeatureExtractor,
    class_weights: Floats,
    margin: float,
    rng: np.random.Generator,
) -> LossGradients:
    energies, labels = sampler.sample_microbatch(rng)
    inputs = extractor.compute_network_inputs(extractor.filter_bank.compress_energies(energies))
    return compute_loss_gradients(extractor.network, extractor.projection, class_weights, inputs, labels, margin)


def _whiten_outputs(
    extractor: LearnedFeatureExtractor, sampler: _SegmentSampler, rng: np.random.Generator
) -> LearnedFeatureExtractor:
    """Make the features uncorrelated and of unit variance, as a diagonal-covariance UBM assumes."""
    energies = np.concatenate([sampler.sample_microbatch(rng)[0] for _ in range(8)])
    inputs = extractor.compute_network_inputs(extractor.filter_bank.compress_energies(energies))
    frames = np.concatenate([extractor.transform_inputs(segment) for segment in inputs])
    variances, eigenvectors = np.linalg.eigh(np.cov(frames.T))
    whitening_matrix = eigenvectors / np.sqrt(np.maximum(variances, 1e-6 * variances[-1]))
    return replace(extractor, projection=extractor.projection @ whitening_matrix.astype(np.float32))
