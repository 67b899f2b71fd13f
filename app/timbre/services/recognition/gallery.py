"""Each tenant's templates as one in-memory matrix, refreshed before every search."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from timbre.core.arrays import Floats
from timbre.core.float16 import convert_to_float16
from timbre.db.database import Database
from timbre.db.errors import EncryptionKeyError
from timbre.db.repositories import templates
from timbre.db.repositories.speakers import SpeakerRef
from timbre.db.repositories.templates import GalleryEntry, GalleryVersion
from timbre.db.transactions import Transaction
from timbre.engine.templates import TemplateBatch, TemplateLayout
from timbre.services.recognition.lru_cache import ENTRY_OVERHEAD_BYTES, LruCache

_SPEAKER_OVERHEAD_BYTES = 330  # a speaker's ids and row index as Python objects
_MIN_CAPACITY = 16


class Gallery:
    def __init__(self, tenant_id: str) -> None:
        self._tenant_id = tenant_id
        self._version: GalleryVersion | None = None
        self._matrix: Floats = np.empty((0, 0), np.float32)  # the rows after the last speaker are zero
        self._float16_matrix: Floats | None = None  # a copy, created by the first search that needs it
        self._indices: dict[int, int] = {}  # by speaker row id
        self.speakers: list[SpeakerRef] = []  # one per matrix row

    @property
    def bundle_id(self) -> str | None:
        return self._version.bundle_id if self._version else None

    @property
    def byte_count(self) -> int:
        if self._version is None:
            return 0
        float16_bytes = 0 if self._float16_matrix is None else self._float16_matrix.nbytes
        return ENTRY_OVERHEAD_BYTES + self._matrix.nbytes + float16_bytes + _SPEAKER_OVERHEAD_BYTES * len(self.speakers)

    def get_templates(self, layout: TemplateLayout) -> TemplateBatch:
        return TemplateBatch(layout, self._matrix[: len(self.speakers)])

    def get_float16_templates(self, layout: TemplateLayout) -> TemplateBatch:
        if self._float16_matrix is None:
            self._float16_matrix = convert_to_float16(self._matrix[: len(self.speakers)], len(self._matrix))
        return TemplateBatch(layout, self._float16_matrix[: len(self.speakers)])

    def refresh_templates(self, database: Database) -> None:
        with database.open_connection() as transaction:
            if templates.find_gallery_version(transaction, self._tenant_id) == self._version is not None:
                return
        with database.begin_snapshot() as transaction:
            try:
                self._load_changes(transaction)
            except BaseException:
                self.clear_data()  # a partly updated gallery may contain erased templates
                raise

    def clear_data(self) -> None:
        self._replace_matrix(np.empty((0, 0), np.float32))
        self._version, self._indices, self.speakers = None, {}, []

    def _load_changes(self, transaction: Transaction) -> None:
        version = templates.find_gallery_version(transaction, self._tenant_id)
        if version is None:
            self.clear_data()
        elif not self._apply_change_log(transaction, version):
            self.clear_data()
            self._append_entries(templates.load_all_entries(transaction, self._tenant_id, version.bundle_id))
        self._version = version

    def _apply_change_log(self, transaction: Transaction, version: GalleryVersion) -> bool:
        """Return False if the change log does not lead from the cached version to `version`."""
        cached = self._version
        if cached is None or (cached.tenant_uid, cached.bundle_id) != (version.tenant_uid, version.bundle_id):
            return False
        changed_row_ids = templates.list_changed_speakers(transaction, self._tenant_id, cached.revision)
        if len(changed_row_ids) != version.revision - cached.revision:
            return False
        for row_id in self._indices.keys() & changed_row_ids:
            self._remove_speaker(row_id)
        self._append_entries(
            templates.load_changed_entries(transaction, self._tenant_id, version.bundle_id, cached.revision)
        )
        return True

    def _append_entries(self, entries: Iterable[GalleryEntry]) -> None:
        for entry in entries:
            index = len(self.speakers)
            if index == len(self._matrix):
                larger_matrix = np.zeros((max(_MIN_CAPACITY, 2 * index), len(entry.vector)), np.float32)
                larger_matrix[:index] = self._matrix.reshape(index, len(entry.vector))
                self._replace_matrix(larger_matrix)
            self._write_row(index, entry.vector)
            self._indices[entry.speaker.row_id] = index
            self.speakers.append(entry.speaker)

    def _remove_speaker(self, row_id: int) -> None:
        """Overwrite the speaker's row with the last row."""
        index, last_index = self._indices[row_id], len(self.speakers) - 1
        self._write_row(index, self._matrix[last_index])
        self.speakers[index] = self.speakers[last_index]
        self._indices[self.speakers[index].row_id] = index
        self._write_row(last_index, 0.0)
        del self._indices[row_id], self.speakers[last_index]

    def _write_row(self, index: int, vector: Floats | float) -> None:
        self._matrix[index] = vector
        if self._float16_matrix is not None:
            self._float16_matrix[index] = vector

    def _replace_matrix(self, matrix: Floats) -> None:
        self._matrix[: len(self.speakers)] = 0
        if self._float16_matrix is not None:
            self._float16_matrix[: len(self.speakers)] = 0
        self._matrix, self._float16_matrix = matrix, None


class GalleryCache:
    def __init__(self, database: Database, max_bytes: float) -> None:
        self._database = database
        self.cache = LruCache(max_bytes, Gallery)

    @contextmanager
    def lock_gallery(self, tenant_id: str) -> Iterator[Gallery]:
        """Yield the gallery with every change that was committed before the call. It is constant within the block."""
        with self.cache.lock_entry(tenant_id) as gallery:
            gallery.refresh_templates(self._database)
            yield gallery

    def refresh_galleries(self, tenant_id: str | None = None) -> None:
        """Refresh the cached gallery of one tenant or of all, so that erased templates leave memory promptly."""
        for cached_tenant_id in self.cache.list_keys():
            if tenant_id in (None, cached_tenant_id):
                # A gallery that needs a missing key has cleared itself, and the next search reports the error.
                with self.cache.lock_entry(cached_tenant_id, mark_used=False) as gallery, suppress(EncryptionKeyError):
                    if gallery.byte_count:
                        gallery.refresh_templates(self._database)
