"""Bundles are stored in the database, so that replicas need no shared disk and an upgrade changes no score."""

import shutil
import threading
from contextlib import suppress
from pathlib import Path

from timbre.bundles import Bundle, load_bundle, pack_bundle, unpack_bundle
from timbre.db.database import Database
from timbre.db.repositories import bundles, installation
from timbre.db.repositories.bundles import StoredModel
from timbre.db.transactions import Transaction
from timbre.errors import InvalidBundle
from timbre.services.errors import NotFound

_MAX_LOADED_BUNDLE_COUNT = 2  # the active bundle, and its predecessor or successor


class ModelNotFound(NotFound):
    def __init__(self, model_id: str) -> None:
        super().__init__(f"There is no model '{model_id}'.")


def register_bundle(transaction: Transaction, directory: Path) -> Bundle:
    """Store the bundle in `directory`, unless its id is already stored. An uncalibrated one could never be active."""
    bundle = load_bundle(directory)
    bundle.model.require_calibration()
    if not bundles.has_bundle(transaction, bundle.id):
        bundles.insert_bundle(transaction, bundle.id, bundle.description, pack_bundle(directory))
    return bundle


def require_model(transaction: Transaction, model_id: str) -> StoredModel:
    if (model := bundles.find_model(transaction, model_id)) is None:
        raise ModelNotFound(model_id)
    return model


class ModelRegistry:
    """Loads stored bundles through a memory cache and `cache_directory`, which is safe to delete."""

    def __init__(self, database: Database, cache_directory: Path) -> None:
        self._database = database
        self._cache_directory = cache_directory
        self._loaded_bundles: dict[str, Bundle] = {}
        self._load_lock = threading.Lock()

    def get_active_bundle(self) -> Bundle:
        with self._database.open_connection() as transaction:
            bundle_id = installation.get_active_bundle_id(transaction)
        return self.get_bundle(bundle_id)

    def get_bundle(self, bundle_id: str) -> Bundle:
        if bundle := self._loaded_bundles.get(bundle_id):
            return bundle
        with self._load_lock:
            if bundle_id not in self._loaded_bundles:
                bundle = self._load_bundle(bundle_id)
                bundle.model.warm_up_caches()
                cache_items = [*self._loaded_bundles.items(), (bundle_id, bundle)]
                self._loaded_bundles = dict(cache_items[-_MAX_LOADED_BUNDLE_COUNT:])
            return self._loaded_bundles[bundle_id]

    def load_archive(self, bundle_id: str) -> bytes:
        """Return the bundle as a zip archive."""
        with self._database.open_connection() as transaction:
            archive = bundles.load_archive(transaction, bundle_id)
        if archive is None:
            raise ModelNotFound(bundle_id)
        return archive

    def ensure_unpacked(self, bundle_id: str) -> Path:
        """Return the bundle's directory in the cache, after unpacking it if necessary."""
        directory = self._cache_directory / bundle_id
        if not (bundle_id.isalnum() and directory.is_dir()):
            archive = self.load_archive(bundle_id)
            self._cache_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            unpack_bundle(archive, directory)
        return directory

    def delete_cached_directory(self, bundle_id: str) -> None:
        shutil.rmtree(self._cache_directory / bundle_id, ignore_errors=True)

    def _load_bundle(self, bundle_id: str) -> Bundle:
        """Unpack the bundle again if its cached directory is damaged."""
        directory = self.ensure_unpacked(bundle_id)
        with suppress(InvalidBundle):
            if (bundle := load_bundle(directory)).id == bundle_id:
                return bundle
        self.delete_cached_directory(bundle_id)
        return load_bundle(self.ensure_unpacked(bundle_id))
