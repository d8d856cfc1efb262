import pytest
import torch

from tceem_avalanche.data import cache as module
from tceem_avalanche.data.cache import Cache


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
