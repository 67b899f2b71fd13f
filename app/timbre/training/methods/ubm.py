"""Training of universal background models (UBMs) on sampled frames."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from timbre.core.arrays import Floats
from timbre.core.gmm import FullGmm, GaussianMixture, Gmm
from timbre.core.spectrum import FRAMES_PER_SECOND
from timbre.core.statistics import BaumWelchStatistics
from timbre.engine.frontend.features import FeatureExtractor
from timbre.engine.methods.alignment import Aligner
from timbre.errors import InvalidCorpus
from timbre.training.data.dataset import EntryShard, ShardedDataset
from timbre.training.data.example_loader import NO_SPEECH_MESSAGE, ExampleLoader
from timbre.training.data.shards import Shards
from timbre.training.data.stages import StageName, StageRunner
from timbre.training.recipes.schema import Section

type _FrameShard = tuple[Floats, ...]  # (T, D) per feature extractor; empty if the shard has no usable entry

_MIN_FRAMES_PER_EXAMPLE = 150
_MIN_FRAMES_PER_COMPONENT = 20
_SUBSET_COUNT = 4  # each early iteration uses one of this many subsets of the frames
_FULL_DATA_ITERATION_COUNT = 4


class UbmSection(Section):
    components: int = Field(512, ge=1, le=4096)
    covariance: Literal["diagonal", "full"] = "diagonal"
    iterations: int = Field(16, ge=1, le=200)
    frames: int = Field(500_000, ge=1000, le=20_000_000)
    frame_weight: float = Field(0.3, gt=0, le=1)
    max_seconds: float = Field(30, ge=1, le=600)


def train_aligners(
    section: UbmSection,
    feature_extractors: Sequence[FeatureExtractor],
    dataset: ShardedDataset,
    stages: StageRunner,
    component_counts: Sequence[int] | None = None,
) -> tuple[Aligner, ...]:
    """Train one UBM per feature extractor, of size `component_counts` or else `section.components`."""

    def compute_aligners() -> tuple[Aligner, ...]:
        frames_per_entry = section.frames / len(dataset.entries)
        shards = dataset.create_shards(stages).map_shards(
            StageName("frames", "features"), _sample_frames, dataset.loader, tuple(feature_extractors), frames_per_entry
        )
        shards = shards.filter_shards(bool)
        max_count = section.frame_weight * section.max_seconds * FRAMES_PER_SECOND
        aligners = []
        for index, feature_extractor in enumerate(feature_extractors):
            label = StageName("ubm", "UBM").add_index(index, len(feature_extractors)).label
            component_count = component_counts[index] if component_counts else section.components
            ubm = _train_ubm(section, component_count, shards, index, label, stages)
            aligners.append(Aligner(feature_extractor, ubm, section.frame_weight, max_count))
        return tuple(aligners)

    return stages.run_stage("aligners", compute_aligners)


def _sample_frames(
    entries: EntryShard,
    loader: ExampleLoader,
    feature_extractors: tuple[FeatureExtractor, ...],
    frames_per_entry: float,
) -> _FrameShard:
    """Return shuffled frames, reading only as many entries as the frame budget requires."""
    rng = loader.create_rng(entries[0])
    remaining_count = int(frames_per_entry * len(entries)) + 1
    frames_per_example = max(_MIN_FRAMES_PER_EXAMPLE, int(frames_per_entry) + 1)
    rows = []
    for example in loader.load_examples(entries[index] for index in rng.permutation(len(entries))):
        features = (extractor.extract_features(example.utterance) for extractor in feature_extractors)
        rows.append([rng.permutation(frames)[:frames_per_example] for frames in features])
        remaining_count -= len(rows[-1][0])
        if remaining_count <= 0:
            break
    return tuple(rng.permutation(np.concatenate(column)) for column in zip(*rows, strict=True))


def _train_ubm(
    section: UbmSection,
    component_count: int,
    shards: Shards[_FrameShard],
    extractor_index: int,
    label: str,
    stages: StageRunner,
) -> GaussianMixture:
    results = list(
        shards.iterate_results(f"{label}, initialization", _get_initial_frames, extractor_index, component_count)
    )
    if not results:
        raise InvalidCorpus(NO_SPEECH_MESSAGE)
    frame_count = sum(count for count, _ in results)
    component_count = stages.clamp_size("ubm.components", component_count, frame_count // _MIN_FRAMES_PER_COMPONENT)
    initial_frames = np.concatenate([frames for _, frames in results])
    ubm: GaussianMixture = Gmm.from_frames(initial_frames, component_count, stages.create_rng())
    subset_iteration_count = max(section.iterations - _FULL_DATA_ITERATION_COUNT, 0)
    use_subsets = frame_count >= 5 * _SUBSET_COUNT * _MIN_FRAMES_PER_COMPONENT * component_count
    for iteration in range(section.iterations):
        if section.covariance == "full" and iteration == subset_iteration_count:
            ubm = FullGmm.from_diagonal(ubm.diagonal)
        subset_count = _SUBSET_COUNT if use_subsets and iteration < subset_iteration_count else 1
        subset = iteration % subset_count, subset_count
        statistics = shards.sum_results(
            f"{label}, iteration {iteration + 1}", _accumulate_statistics, ubm, extractor_index, *subset
        )
        log_likelihood = float(statistics.log_likelihood / statistics.counts.sum())
        stages.progress.report_objective(f"{label} log-likelihood", iteration + 1, log_likelihood)
        ubm = ubm.update_parameters(statistics)
    return ubm


def _get_initial_frames(shard: _FrameShard, extractor_index: int, max_count: int) -> tuple[int, Floats]:
    """Return the shard's frame count and its first `max_count` frames."""
    return len(shard[extractor_index]), shard[extractor_index][:max_count].copy()


def _accumulate_statistics(
    shard: _FrameShard, ubm: GaussianMixture, extractor_index: int, subset_index: int, subset_count: int
) -> BaumWelchStatistics:
    frames = np.array_split(shard[extractor_index], subset_count)[subset_index]
    return ubm.accumulate_statistics(frames, second_order=True)
