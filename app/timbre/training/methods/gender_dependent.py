"""Gender-dependent models around any trainer. Unlabeled speakers are assigned by their audio; this is not reported."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby, islice

from timbre.engine.frontend.features import FilterBank, MfccExtractor
from timbre.engine.methods.gender_dependent import GenderDependentMethod, GenderSelector
from timbre.engine.methods.protocol import Method
from timbre.errors import InvalidCorpus
from timbre.training.data.dataset import EntryShard, ShardedDataset
from timbre.training.data.example_loader import ExampleLoader
from timbre.training.data.splits import MIN_SPEAKER_COUNT, count_speakers
from timbre.training.data.stages import StageName, StageRunner
from timbre.training.methods.ubm import UbmSection, train_aligners
from timbre.training.recipes.schema import AugmentSection, AugmentSourcesSection

_GENDERS = ("f", "m")

# Only c0 is mean-normalized, since the long-term spectrum and the low harmonics are the most discriminative.
_SELECTOR_FEATURE_EXTRACTOR = MfccExtractor(
    FilterBank(40, 40, 3800, 1e-3), cepstrum_count=24, delta_order=0, centered_count=1, use_warping=False
)
_SELECTOR_UBM_SECTION = UbmSection(components=64, iterations=10, frames=100_000)
_CLASSIFIED_RECORDING_COUNT = 4  # per speaker


def train_gender_dependent(
    train_method: Callable[[ShardedDataset, StageRunner], Method],
    augment_section: AugmentSourcesSection,
    dataset: ShardedDataset,
    stages: StageRunner,
) -> GenderDependentMethod:
    """`augment_section` applies to the selector; `train_method` configures its own augmentation."""
    selector_dataset = dataset
    if isinstance(augment_section, AugmentSection):
        selector_dataset = dataset.enable_augmentation(augment_section)
    selector = stages.run_stage("gender-selector", lambda: _train_selector(selector_dataset, stages))
    first, second = (train_method(*partition) for partition in _partition_dataset(selector, dataset, stages))
    return GenderDependentMethod(selector, (first, second))


def adapt_gender_dependent(
    adapt_method: Callable[[Method, ShardedDataset, StageRunner], Method],
    method: GenderDependentMethod,
    dataset: ShardedDataset,
    stages: StageRunner,
) -> GenderDependentMethod:
    """A model whose partition has fewer than MIN_SPEAKER_COUNT speakers is kept unchanged."""
    partitions = _partition_dataset(method.selector, dataset, stages)
    first, second = (
        adapt_method(base_method, subset, scope) if count_speakers(subset.entries) >= MIN_SPEAKER_COUNT else base_method
        for base_method, (subset, scope) in zip(method.methods, partitions, strict=True)
    )
    return replace(method, methods=(first, second))


def _partition_dataset(
    selector: GenderSelector, dataset: ShardedDataset, stages: StageRunner
) -> Iterator[tuple[ShardedDataset, StageRunner]]:
    """Each gender gets the speakers with its label and those that `selector` assigns to it, as at inference."""
    genders_by_speaker: dict[str, set[str]] = {}
    shards = dataset.create_shards(stages)
    for result in shards.iterate_results("classifying speakers", _classify_speakers, dataset.loader, selector):
        genders_by_speaker |= result
    for gender in _GENDERS:
        entries = [
            entry for entry in dataset.entries if gender in {entry.gender, *genders_by_speaker[entry.speaker_id]}
        ]
        yield dataset.select_entries(entries), stages.create_scope(StageName(f"model-{gender}", f"model {gender}"))


def _train_selector(dataset: ShardedDataset, stages: StageRunner) -> GenderSelector:
    entries_by_gender = {gender: [entry for entry in dataset.entries if entry.gender == gender] for gender in _GENDERS}
    for gender, entries in entries_by_gender.items():
        if count_speakers(entries) < MIN_SPEAKER_COUNT:
            raise InvalidCorpus(
                f"Gender-dependent models require at least {MIN_SPEAKER_COUNT} training speakers labeled {gender!r} in "
                f"the manifest's `gender` column; found {count_speakers(entries)}."
            )
    gmms = []
    for gender, entries in entries_by_gender.items():
        scope = stages.create_scope(StageName(f"selector-{gender}", f"selector {gender}"))
        subset = dataset.select_entries(entries)
        gmms.append(train_aligners(_SELECTOR_UBM_SECTION, [_SELECTOR_FEATURE_EXTRACTOR], subset, scope)[0].ubm)
    return GenderSelector(_SELECTOR_FEATURE_EXTRACTOR, (gmms[0], gmms[1]))


def _classify_speakers(entries: EntryShard, loader: ExampleLoader, selector: GenderSelector) -> dict[str, set[str]]:
    """Return, by speaker id, every gender that `selector` assigns to one of the speaker's first recordings."""
    return {
        speaker_id: {
            _GENDERS[selector.compute_margin(example.utterance) > 0]
            for example in islice(loader.load_examples(speaker_entries), _CLASSIFIED_RECORDING_COUNT)
        }
        for speaker_id, speaker_entries in groupby(entries, lambda entry: entry.speaker_id)
    }
