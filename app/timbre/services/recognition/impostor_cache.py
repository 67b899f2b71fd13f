"""The templates from which the threshold offset is computed: a tenant's first speakers by id, in every process."""

import numpy as np

from timbre.bundles import Bundle
from timbre.core.arrays import Floats
from timbre.db.repositories import templates
from timbre.db.repositories.templates import GalleryVersion
from timbre.db.transactions import Transaction
from timbre.engine.templates import TemplateBatch
from timbre.services.recognition.lru_cache import ENTRY_OVERHEAD_BYTES, LruCache

_MAX_CACHE_BYTES = 64_000_000


class _ImpostorEntry:
    def __init__(self) -> None:
        self.version: tuple[GalleryVersion | None, str] | None = None  # with the id of the templates' bundle
        self.matrix: Floats = np.empty(0, np.float32)

    @property
    def byte_count(self) -> int:
        return 0 if self.version is None else ENTRY_OVERHEAD_BYTES + self.matrix.nbytes

    def clear_data(self) -> None:
        self.matrix.fill(0)
        self.version, self.matrix = None, np.empty(0, np.float32)


class ImpostorCache:
    def __init__(self) -> None:
        self.cache = LruCache(_MAX_CACHE_BYTES, lambda _: _ImpostorEntry())

    def load_templates(self, transaction: Transaction, tenant_id: str, bundle: Bundle) -> TemplateBatch:
        """Return a copy: an eviction that zeroed the templates during a request would change its threshold."""
        version = templates.find_gallery_version(transaction, tenant_id), bundle.id
        with self.cache.lock_entry(tenant_id) as entry:
            if entry.version != version:
                entry.clear_data()
                entry.matrix, entry.version = _load_matrix(transaction, tenant_id, bundle), version
            return TemplateBatch(bundle.model.template_layout, entry.matrix.copy())

    def clear_entries(self) -> None:
        """Reloading an entry takes a millisecond, so none is kept after an erasure or for an idle tenant."""
        for tenant_id in self.cache.list_keys():
            with self.cache.lock_entry(tenant_id, mark_used=False) as entry:
                entry.clear_data()


def _load_matrix(transaction: Transaction, tenant_id: str, bundle: Bundle) -> Floats:
    """Speakers that were enrolled from the same recordings count once."""
    model = bundle.model
    entries = templates.load_first_entries(transaction, tenant_id, bundle.id, model.threshold_offset.max_impostor_count)
    distinct_vectors = {entry.vector.tobytes(): entry.vector for entry in entries}
    return np.array([*distinct_vectors.values()], np.float32).reshape(-1, model.template_layout.length)
