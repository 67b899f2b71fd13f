"""Fits the detector's network by stochastic gradient descent with hard-example mining."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from timbre.core.arrays import Floats, Integers
from timbre.core.intervals import compute_sliding_max
from timbre.core.tdnn import Tdnn
from timbre.training.detector.examples import FEATURES, LabeledExample
from timbre.training.detector.mixtures import FRAME_COUNT, build_nonspeech_mixture, build_speech_mixture
from timbre.training.networks.backpropagation import (
    compute_cross_entropy,
    create_random_network,
    get_parameters,
    replace_parameters,
)
from timbre.training.networks.optimizer import MuonOptimizer
from timbre.training.progress import ProgressReporter

_HIDDEN_SIZE = 48
_DILATIONS = (1, 1, 2, 4, 8, 1)
_MIXTURES_PER_CLASS = 8
_MATRIX_LEARNING_RATE = 0.012
_VECTOR_LEARNING_RATE = 5e-3
_WEIGHT_DECAY = 0.02
_WARMUP_FRACTION = 0.02
_REPORT_INTERVAL_BATCHES = 2000
_NONSPEECH_LOSS_WEIGHT = 2.0  # for a mixture without any speech
_BOUNDARY_CONTEXT_STEPS = 2
_BOUNDARY_LOSS_WEIGHT = 0.3  # labels are unreliable near speech boundaries
_INITIAL_SAMPLING_WEIGHT = 0.2
_MIN_SAMPLING_WEIGHT = 0.02


def fit_network(
    rng: Generator,
    speech_examples: Sequence[LabeledExample],
    nonspeech_examples: Sequence[Floats],
    batch_count: int,
    progress: ProgressReporter,
) -> Tdnn:
    """Each example is sampled in proportion to a moving average of its loss."""
    network = create_random_network(FEATURES.frames_per_input * FEATURES.band_count, _HIDDEN_SIZE, _DILATIONS, rng)
    optimizer = MuonOptimizer(
        get_parameters(network),
        matrix_learning_rate=_MATRIX_LEARNING_RATE,
        vector_learning_rate=_VECTOR_LEARNING_RATE,
        weight_decay=_WEIGHT_DECAY,
    )
    nonspeech_weights = np.full(len(nonspeech_examples), _INITIAL_SAMPLING_WEIGHT)
    speech_weights = np.full(len(speech_examples), _INITIAL_SAMPLING_WEIGHT)
    progress.start_stage("training the network", batch_count)
    batch_losses = []
    for batch_number in range(1, batch_count + 1):
        nonspeech_indices = _sample_indices(rng, nonspeech_weights)
        mixtures = [
            build_nonspeech_mixture(rng, nonspeech_examples[index], nonspeech_examples) for index in nonspeech_indices
        ]
        speech_indices = _sample_indices(rng, speech_weights)
        mixtures += [build_speech_mixture(rng, speech_examples[index], nonspeech_examples) for index in speech_indices]
        losses, gradients = compute_cross_entropy(network, *_concatenate_mixtures(mixtures, network.context_frames))
        learning_rate_scale = min(batch_number / (_WARMUP_FRACTION * batch_count), 1 - (batch_number - 1) / batch_count)
        network = replace_parameters(network, optimizer.update_parameters(gradients, learning_rate_scale))

        mixture_losses = losses.reshape(len(mixtures), -1).sum(axis=1) * len(mixtures)
        nonspeech_losses, speech_losses = np.split(np.clip(mixture_losses, _MIN_SAMPLING_WEIGHT, 1), 2)
        nonspeech_weights[nonspeech_indices] = (nonspeech_weights[nonspeech_indices] + nonspeech_losses) / 2
        speech_weights[speech_indices] = (speech_weights[speech_indices] + speech_losses) / 2
        batch_losses.append(losses.sum())
        if batch_number % _REPORT_INTERVAL_BATCHES == 0:
            progress.report_objective("log likelihood", batch_number, -float(np.mean(batch_losses)))
            batch_losses.clear()
        progress.advance_stage()
    return network


def _sample_indices(rng: Generator, sampling_weights: Floats) -> Integers:
    return rng.choice(len(sampling_weights), _MIXTURES_PER_CLASS, p=sampling_weights / sampling_weights.sum())


def _concatenate_mixtures(mixtures: Sequence[LabeledExample], padding_steps: int) -> tuple[Floats, Floats, Floats]:
    """Return the inputs, targets and loss weights of one sequence, with zero-weight silence between the mixtures."""
    step_count = FRAME_COUNT // FEATURES.frames_per_input
    inputs = [
        FEATURES.compute_network_inputs(mixture.band_energies, padding_steps)[padding_steps:] for mixture in mixtures
    ]
    silence = inputs[0][step_count:]
    targets, step_weights = np.zeros((2, len(mixtures), step_count + padding_steps), np.float32)
    speech_masks = np.reshape([mixture.speech_mask for mixture in mixtures], (len(mixtures), step_count, -1))
    targets[:, :step_count] = speech_masks.mean(axis=2)
    step_weights[:, :step_count] = 1
    step_weights[~targets.any(axis=1)] *= _NONSPEECH_LOSS_WEIGHT
    target_changes = np.abs(np.diff(targets.ravel(), prepend=np.float32(0)))
    loss_weights = step_weights.ravel() / (len(mixtures) * step_count)
    loss_weights[compute_sliding_max(target_changes, _BOUNDARY_CONTEXT_STEPS) > 0] *= _BOUNDARY_LOSS_WEIGHT
    return np.concatenate([silence, *inputs, silence]), targets.ravel(), loss_weights
