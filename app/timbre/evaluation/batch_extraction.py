"""Extracts the embeddings of a corpus in batches."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched

from threadpoolctl import threadpool_limits

from timbre.core.subspace import BATCH_SIZE
from timbre.corpus import CorpusEntry, SkippedRecording
from timbre.engine.frontend.utterance import Utterance
from timbre.engine.model import Model
from timbre.engine.speaker_embedding import SpeakerEmbedding
from timbre.errors import TimbreError

type ExtractionResult = SpeakerEmbedding | SkippedRecording


def embed_corpus(model: Model, entries: Sequence[CorpusEntry], jobs: int = 1) -> Iterator[ExtractionResult]:
    """Yield one result per entry, in order. Each of the `jobs` threads uses one core and holds one batch."""
    batches = batched(entries, BATCH_SIZE, strict=False)
    with threadpool_limits(1), ThreadPoolExecutor(jobs) as executor:
        for results in executor.map(partial(_extract_batch, model), batches, buffersize=jobs):
            yield from results


def _extract_batch(model: Model, entries: Sequence[CorpusEntry]) -> list[ExtractionResult]:
    skipped_recordings: dict[int, SkippedRecording] = {}

    def iterate_utterances() -> Iterator[Utterance]:
        for index, entry in enumerate(entries):
            try:
                yield model.detect_speech(entry.load_waveform())
            except TimbreError as error:
                skipped_recordings[index] = SkippedRecording(entry.id, str(error))

    embeddings = iter(model.extract_embeddings(iterate_utterances()))
    return [skipped_recordings.get(index) or next(embeddings) for index in range(len(entries))]
