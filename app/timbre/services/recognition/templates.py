"""Construction of a speaker's template from the stored embeddings."""

from timbre.bundles import Bundle
from timbre.db.repositories.embeddings import load_embeddings
from timbre.db.repositories.speakers import SpeakerRef
from timbre.db.repositories.templates import insert_template
from timbre.db.transactions import WriteTransaction


def rebuild_template(transaction: WriteTransaction, speaker: SpeakerRef, bundle: Bundle) -> None:
    """Store a template of the undamaged embeddings for `bundle`. A speaker without any must enroll again."""
    stored_embeddings = load_embeddings(transaction, speaker, bundle.id, skip_damaged=True)
    if stored_embeddings:
        template = bundle.model.build_template([stored.embedding for stored in stored_embeddings])
        speech_seconds = round(sum(stored.speech_seconds for stored in stored_embeddings), 2)
        insert_template(transaction, speaker, bundle.id, template, speech_seconds)
