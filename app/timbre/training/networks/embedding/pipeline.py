"""From a corpus to an ONNX network, on a GPU where there is one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from timbre.corpus import CorpusEntry
from timbre.errors import InvalidRecipe
from timbre.files import write_file_atomically
from timbre.resources import get_cpu_count
from timbre.training.data.augmentation import load_augmenter
from timbre.training.data.checkpoints import CheckpointStore
from timbre.training.data.stages import StageRunner
from timbre.training.networks.embedding.architecture import STUDENT_SHAPE, EmbeddingNetwork
from timbre.training.networks.embedding.batches import GROUP_SIZE, BatchSampler, NetworkCorpus
from timbre.training.networks.embedding.corpus import load_speaker_audio
from timbre.training.networks.embedding.export import export_network, import_network
from timbre.training.networks.embedding.trainer import NetworkTrainer, Objective
from timbre.training.progress import ProgressReporter
from timbre.training.recipes.schema import AugmentSourcesSection

_LEARNING_RATE, _FINE_TUNING_LEARNING_RATE = 3e-3, 1e-4
_CHECKPOINT_INTERVAL_STEPS = 100


@dataclass(frozen=True)
class NetworkSchedule:
    step_count: int
    batch_size: int
    checkpoint_path: Path  # an existing checkpoint is resumed
    seed: int

    def __post_init__(self) -> None:
        if self.batch_size % GROUP_SIZE:
            raise InvalidRecipe(f"The batch size is {self.batch_size}; expected a multiple of {GROUP_SIZE}.")


def train_network(
    entries: Sequence[CorpusEntry],
    sources: AugmentSourcesSection,
    schedule: NetworkSchedule,
    progress: ProgressReporter,
    base_network: bytes | None = None,
) -> bytes:
    """Return the trained ONNX model. With `base_network`, fine-tune that model instead of starting at random."""
    stages = StageRunner(CheckpointStore(schedule.checkpoint_path.parent), progress, schedule.seed, get_cpu_count())
    augmenter = load_augmenter(sources, schedule.seed, progress)
    torch.manual_seed(stages.seed)
    torch.set_num_threads(stages.thread_count)
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.benchmark = True
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    student = import_network(base_network) if base_network else EmbeddingNetwork(STUDENT_SHAPE)
    corpus = NetworkCorpus(load_speaker_audio(entries, stages), augmenter.noises, augmenter.impulse_responses)
    sampler = BatchSampler(corpus, schedule.batch_size, device)
    # The teacher costs five times as much as the student, which pays only on a GPU.
    objective = Objective(student, sampler.class_count, has_teacher=device.type == "cuda" and not base_network)
    objective.to(device, memory_format=torch.channels_last)
    if objective.teacher:
        objective.student.compile(dynamic=False)
        objective.teacher.compile(dynamic=False)
    learning_rate = _FINE_TUNING_LEARNING_RATE if base_network else _LEARNING_RATE
    trainer = NetworkTrainer(objective, sampler, schedule.step_count, learning_rate)
    if base_network:
        trainer.initialize_centers()
    _run_steps(trainer, schedule.checkpoint_path, stages)
    network = EmbeddingNetwork(STUDENT_SHAPE)  # neither compiled nor channels-last
    network.load_state_dict(student.state_dict())
    return export_network(network)


def _run_steps(trainer: NetworkTrainer, checkpoint_path: Path, stages: StageRunner) -> None:
    if checkpoint_path.exists():
        try:
            trainer.load_checkpoint(checkpoint_path)
        except RuntimeError as error:
            raise InvalidRecipe(
                f"{checkpoint_path} is the checkpoint of a run with other speakers or on another kind of device. "
                "Delete it to start again."
            ) from error
        torch.manual_seed(stages.seed + trainer.step_index)
    stages.progress.start_stage("training the network", max(trainer.step_count - trainer.step_index, 0))
    while trainer.step_index < trainer.step_count:
        loss = trainer.run_step()
        stages.progress.advance_stage()
        if trainer.step_index % _CHECKPOINT_INTERVAL_STEPS == 0:
            stages.progress.report_objective("negative loss", trainer.step_index, -float(loss))
            with write_file_atomically(checkpoint_path) as temporary_path:
                trainer.save_checkpoint(temporary_path)
