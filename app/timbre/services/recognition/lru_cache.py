"""A least-recently-used cache of decrypted data, bounded in bytes, that zeroes the entries that it evicts."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol

ENTRY_OVERHEAD_BYTES = 2000  # an entry's Python objects, so that the number of entries is bounded too


class CacheEntry(Protocol):
    @property
    def byte_count(self) -> int:
        """The memory that the entry holds. An entry of 0 bytes is removed from the cache."""

    def clear_data(self) -> None:
        """Overwrite the entry's arrays with zeros and release them."""


@dataclass
class _Slot[Entry]:
    entry: Entry
    lock: threading.Lock = field(default_factory=threading.Lock)
    user_count: int = 0
    byte_count: int = 0


class LruCache[Entry: CacheEntry]:
    """Entries in use are never evicted. Nor is the most recent one, which would be loaded again for every request."""

    def __init__(self, max_bytes: float, create_entry: Callable[[str], Entry]) -> None:
        self._max_bytes = max_bytes
        self._create_entry = create_entry
        self._slots: OrderedDict[str, _Slot[Entry]] = OrderedDict()  # least recently used first
        self._lock = threading.Lock()
        self.byte_count = 0

    def list_keys(self) -> list[str]:
        with self._lock:
            return list(self._slots)

    @contextmanager
    def lock_entry(self, key: str, *, mark_used: bool = True) -> Iterator[Entry]:
        """Give exclusive access to the entry for `key`, creating an empty one if there is none."""
        with self._lock:
            if key not in self._slots:
                self._slots[key] = _Slot(self._create_entry(key))
                self._slots.move_to_end(key, last=False)
            if mark_used:
                self._slots.move_to_end(key)
            slot = self._slots[key]
            slot.user_count += 1
        with slot.lock:
            try:
                yield slot.entry
            finally:
                self._release_slot(key, slot)

    def _release_slot(self, key: str, slot: _Slot[Entry]) -> None:
        with self._lock:
            self.byte_count += slot.entry.byte_count - slot.byte_count
            slot.byte_count = slot.entry.byte_count
            slot.user_count -= 1
            if not (slot.user_count or slot.byte_count):
                del self._slots[key]
            evicted_entries = self._evict_entries()
        for entry in evicted_entries:
            entry.clear_data()

    def _evict_entries(self) -> list[Entry]:
        evicted = {}
        for key, slot in self._slots.items():
            if self.byte_count <= self._max_bytes or key == next(reversed(self._slots)):
                break
            if not slot.user_count:
                evicted[key] = slot.entry
                self.byte_count -= slot.byte_count
        for key in evicted:
            del self._slots[key]
        return list(evicted.values())
