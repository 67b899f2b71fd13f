"""Export of a recording's embedding."""

from dataclasses import dataclass

from timbre.db.database import Database
from timbre.results import EmbeddingResult
from timbre.services.access.caller import Caller
from timbre.services.audit import record_action
from timbre.services.models.model_registry import ModelRegistry
from timbre.services.recognition.extraction import AudioExtractor, AudioUpload


@dataclass(frozen=True)
class EmbeddingService:
    database: Database
    model_registry: ModelRegistry
    extractor: AudioExtractor

    def embed_recording(self, caller: Caller, upload: AudioUpload) -> EmbeddingResult:
        bundle = self.model_registry.get_active_bundle()
        utterance = self.extractor.detect_speech(bundle, self.extractor.decode_upload(upload))
        (embedding,) = self.extractor.extract_embeddings(bundle, [utterance])
        with self.database.begin_nondurable_transaction() as transaction:
            record_action(transaction, caller, "embed", bundle_id=bundle.id)
        vector = bundle.model.export_embedding(embedding).tolist()
        return EmbeddingResult(vector, utterance.quality.speech_seconds, utterance.quality, bundle.id)
