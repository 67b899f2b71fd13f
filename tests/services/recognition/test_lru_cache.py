from timbre.services.recognition.lru_cache import LruCache


class FakeEntry:
    def __init__(self, key):
        self.byte_count = 10

    def clear_data(self):
        self.byte_count = 0


def access_entry(cache, key, **options):
    with cache.lock_entry(key, **options) as entry:
        return entry


def test_cache_evicts_and_clears_least_recently_used_entry():
    cache = LruCache(25, FakeEntry)
    entries = {key: access_entry(cache, key) for key in "aba"}
    access_entry(cache, "b", mark_used=False)

    access_entry(cache, "c")

    assert (cache.list_keys(), cache.byte_count) == (["a", "c"], 20)
    assert (entries["a"].byte_count, entries["b"].byte_count) == (10, 0)


def test_cache_keeps_locked_entry_until_release():
    cache = LruCache(1, FakeEntry)
    access_entry(cache, "a")
    with cache.lock_entry("a") as entry:
        access_entry(cache, "b")
        assert entry.byte_count == 10

    assert (entry.byte_count, cache.list_keys()) == (0, ["b"])
