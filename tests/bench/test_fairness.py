"""All methods get one backbone, and baselines get inputs that they can learn from."""

import multiprocessing

import numpy as np
import pytest
from PIL import Image
from torch import nn
from toys import write_images

from tceem_avalanche import TceemError
from tceem_avalanche.bench import run_experiment
from tceem_avalanche.bench.inputs import Inputs
from tceem_avalanche.data.cache import Cache
from tceem_avalanche.streams.standard import split_digits

TINY = "timm/test_resnet.r160_in1k"
UNTRAINED = f"{TINY}:pretrained=false"
METHODS = "tceem,direct,naive,slda,replay:features=auto"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for number, name in enumerate("ab"):
        write_images(folder / name, domain=number, side=80, count=6)
    return folder


def run(photos, out, methods=METHODS, **settings):
    settings["training"] = {"epochs": 1, **settings.get("training", {})}
    frame = run_experiment(streams=photos, methods=methods, out=out, report=False, **settings)
    assert frame["error"].isna().all(), list(frame["error"])
    return frame.set_index("method")


def test_backbone_and_size_reach_every_method(photos, tmp_path):
    frame = run(photos, tmp_path, backbone=UNTRAINED, size=72)
    assert set(frame["features"]) == {f"{TINY}:size=72"}
    assert list(frame["expert"]) == ["head", "none", "head", "none", "mlp"]


def test_the_selector_follows_the_experts_backbone_unless_a_method_names_its_own(photos, tmp_path):
    methods, expert = f"{METHODS},tceem:features=oriented", f"{UNTRAINED}:size=40"
    frame = run(photos, tmp_path, methods, training={"expert": expert})
    backbone = f"{TINY}:size=40"
    assert list(frame["features"]) == [backbone, backbone, "", backbone, backbone, "oriented"]
    assert frame["expert"]["naive"] == frame["expert"]["tceem"] == backbone


@pytest.mark.parametrize("size", [None, 72])
def test_beside_a_plain_perceptron_the_selector_gets_no_backbone_either(size, photos, tmp_path):
    frame = run(photos, tmp_path, "tceem,direct", training={"expert": "mlp:hidden=2"}, size=size)
    assert set(frame["features"]) == {"oriented2"} and set(frame["needs"]) == {""}


def test_two_backbones_for_all_are_refused(tmp_path):
    with pytest.raises(TceemError, match="one place only"):
        run_experiment(backbone=TINY, training={"expert": "timm/resnet18"}, out=tmp_path)


def test_photos_are_read_without_a_process(photos, tmp_path, monkeypatch):
    """Where processes are spawned, each loader's would import torch again."""
    monkeypatch.setattr(multiprocessing.context._default_context, "_actual_context", None)
    multiprocessing.set_start_method("spawn")
    monkeypatch.setattr(multiprocessing.process.BaseProcess, "start", None)
    monkeypatch.setattr("os.cpu_count", lambda: 8)
    run(photos, tmp_path, "tceem,replay,ewc", training={"expert": f"{UNTRAINED}:size=32"})


def test_a_baseline_learns_on_a_white_background(tmp_path):
    random = np.random.default_rng(0)
    for number in range(120):
        pixels = random.integers(235, 256, (48, 48), dtype=np.uint8)
        pixels[20 + 4 * (number % 2) :][:2] -= 25
        (folder := tmp_path / f"data/a/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")

    def twin(classes):
        return nn.Sequential(
            nn.Flatten(), nn.Linear(48 * 48, 16), nn.ReLU(), nn.Linear(16, classes)
        )

    ours, raw = (
        run(tmp_path / "data", tmp_path, "naive", training={"expert": expert, "epochs": 20})
        for expert in ("mlp:hidden=16:layers=1", twin)
    )
    assert ours["accuracy"].item() == 1 and raw["accuracy"].item() < 0.7


def test_a_black_background_is_left_as_it_is():
    stream = split_digits()
    (inputs := Inputs(stream, "cpu", Cache(0))).remove_background()
    assert inputs.stream is stream
