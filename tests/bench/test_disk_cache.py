"""Features that one experiment leaves on disk serve the next, and change none of its results."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from avalanche.core import SupervisedPlugin
from toys import write_images

from tceem_avalanche import learn, predict
from tceem_avalanche.bench import run_experiment
from tceem_avalanche.data import cache as accounts
from tceem_avalanche.data.cache import Cache
from tceem_avalanche.data.disk_cache import DiskCache
from tceem_avalanche.features import pretrained
from tceem_avalanche.formats.images.image_format import ImageFiles

BACKBONE = "timm/test_vit:pretrained=false"


@pytest.fixture
def photos(tmp_path):
    for number, name in enumerate("ab"):
        write_images(tmp_path / "photos" / name, domain=number, side=80)
    return tmp_path / "photos"


@pytest.fixture
def bench(photos, tmp_path, feature_cache, monkeypatch):
    """Runs an experiment in a new folder: its figures, and how many images the backbone read."""
    seen, embed = [], pretrained.Timm.embed
    monkeypatch.setattr(
        pretrained.Timm,
        "embed",
        lambda self, x: seen.append(len(x) * (len(x) > 1)) or embed(self, x),
    )

    def run(**settings):
        seen.clear()
        common = {"methods": "ncm,naive", "backbone": BACKBONE, "size": 32, "report": False}
        out = tmp_path / str(time.time_ns())
        frame = run_experiment(streams=photos, out=out, **common | settings)
        assert frame["error"].isna().all(), list(frame["error"])
        return frame[["accuracy", "ece"]].to_numpy().tolist(), sum(seen)

    return run


def test_a_second_experiment_or_order_reads_no_image_through_the_backbone(bench):
    figures, count = bench()
    assert count == 40
    assert bench() == (figures, 0)
    assert bench(domains="b,a")[1] == 0


def test_evaluating_again_decodes_no_test_set_again_unless_a_plugin_may_look(bench, monkeypatch):
    sizes, read = [], ImageFiles.read
    monkeypatch.setattr(
        ImageFiles, "read", lambda s, rows: sizes.append(len(rows)) or read(s, rows)
    )
    common = {"methods": "tceem", "cache_gb": 0, "size": 80}
    figures, _ = bench(**common)
    decoded = sum(size for size in sizes if size > 1)  # single images tell the shape
    watched, _ = bench(**common, plugins=[SupervisedPlugin])
    assert decoded == 40 + 16  # the first 16 also tell the range of values
    assert sum(size for size in sizes if size > 1) > 2 * decoded
    torch.testing.assert_close(figures, watched)


def test_other_images_sizes_and_weights_are_not_served(bench, photos, monkeypatch):
    bench()
    assert bench(size=48)[1] == 40
    write_images(photos / "b", domain=1, side=80, seed=1)
    assert bench()[1] == 20
    build = pretrained.timm_network
    monkeypatch.setattr(pretrained, "timm_network", lambda *a: (torch.rand(1), build(*a))[1])
    assert bench()[1] == 40


def test_a_damaged_file_is_computed_again(bench, feature_cache):
    first = bench()
    for file in feature_cache.iterdir():
        file.write_bytes(file.read_bytes()[:-8])
    assert bench() == first


def test_nothing_is_left_by_learn_and_predict_or_without_room(bench, photos, feature_cache):
    bench(cache_gb=0)
    learn(model := photos.parent / "model", photos / "a", backbone=BACKBONE, size=32)
    predict(model, photos)
    assert not feature_cache.exists()


def test_work_from_the_disk_is_charged_once_at_its_first_cost(tmp_path, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(accounts.time, "perf_counter", lambda: clock[0])

    def work(seconds):
        clock[0] += seconds
        return torch.ones(1)

    class SlowDisk(DiskCache):
        def read(self, name):
            work(100)
            return super().read(name)

    def cost(*names):
        cache, start = Cache(disk=SlowDisk(tmp_path, 1e6)), clock[0]

        def tokens():
            return cache.get("tokens", lambda: work(5), lambda: "tokens")

        def features():
            return cache.get("features", lambda: tokens() + work(2), lambda: "features")

        for name in names:
            {"tokens": tokens, "features": features}[name]()
        return clock[0] - start + cache.saved_seconds

    assert cost("features") == cost("features") == cost("features", "tokens") == 7
    assert cost("tokens") == 5


def test_the_files_used_longest_ago_go_and_so_does_a_killed_writers(tmp_path):
    disk = DiskCache(tmp_path, 10_000)
    (leftover := tmp_path / ".x.features.0.part").mkdir()
    os.utime(leftover, (0, 0))
    for name in "abacd":
        if disk.read(name) is None:
            disk.write(name, torch.zeros(750), {name: 1.0})
        time.sleep(0.02)
    assert [name for name in "abcd" if disk.read(name)] == ["a", "c", "d"]
    assert len(list(tmp_path.iterdir())) == 3


def test_readers_see_only_whole_files_among_several_writers(tmp_path):
    disk = DiskCache(tmp_path, 1e6)

    def use(number):
        disk.write(name := str(number % 3), torch.full((100_000,), number % 3.0), {name: 1.0})
        return (found := disk.read(name)) and found[0].unique().tolist() == [number % 3]

    with ThreadPoolExecutor(4) as pool:
        assert {*pool.map(use, range(60))} - {None} == {True}
