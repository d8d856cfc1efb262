import pytest
import torch

from tceem_avalanche.data import cache as module
from tceem_avalanche.data.cache import Cache
from tceem_avalanche.data.disk_cache import DiskCache


def test_a_later_run_is_charged_once_for_the_work_it_takes_over(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(module.time, "perf_counter", lambda: clock[0])

    def work(seconds):
        clock[0] += seconds

    cache = Cache()
    cache.get("outer", lambda: (work(2), cache.get("inner", lambda: work(5))))
    cache.get("inner", pytest.fail)
    assert cache.saved_seconds == 0
    cache.start_run()
    for key in "outer", "inner", "outer":
        cache.get(key, pytest.fail)
    assert cache.saved_seconds == 7


def test_the_entry_used_longest_ago_goes_first():
    cache, computed = Cache(max_bytes=800), []
    for key in "abacab":
        cache.get(key, lambda key=key: computed.append(key) or torch.zeros(100))
    assert "".join(computed) == "abcb"


def test_a_result_larger_than_the_cache_is_not_computed_for_each_batch():
    cache = Cache(max_bytes=100)
    cache.get("test set", lambda: torch.zeros(100))
    assert len(cache.get("test set", pytest.fail)) == 100


def test_a_stream_that_fits_neither_memory_nor_disk_alone_is_computed_once(tmp_path):
    cache, computed = Cache(5 * 40_000, DiskCache(tmp_path, 7 * 41_000, kept_since=0)), []
    for _ in range(3):
        cache.start_run()
        for part in "abcdefghij":
            cache.get(part, lambda p=part: computed.append(p) or torch.zeros(10_000), part.upper)
    assert "".join(computed) == "abcdefghij"
    assert len(list(tmp_path.iterdir())) == 7


def test_a_spare_result_takes_only_room_that_is_left_over():
    cache, computed = Cache(max_bytes=100 * 40), []

    def get(key, size=10, is_spare=False):
        cache.get(key, lambda: computed.append(key) or torch.zeros(size), is_spare=is_spare)

    for key in range(90):
        get(key)
    for key in "fits", "too late", "fits":
        get(key, 100, is_spare=True)
    for key in range(95):
        get(key)
    get("fits", 100, is_spare=True)
    assert computed == [*range(90), "fits", "too late", *range(90, 95), "fits"]
