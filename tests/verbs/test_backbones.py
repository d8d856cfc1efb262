"""--backbone and --size, and the one backbone that a saved model's new domains share."""

import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
import timm
import torch
from toys import write_images

from tceem_avalanche import ExpertEnsemble, TceemError, learn
from tceem_avalanche.features import pretrained
from tceem_avalanche.features.backbone import Preprocess


@pytest.fixture
def hub(monkeypatch):
    """Notes each request for weights, and answers it with untrained ones."""
    asked, create = [], timm.create_model

    def untrained(name, pretrained=False, **options):
        asked.extend([name] * pretrained)
        return create(name, False, **options)

    monkeypatch.setattr(timm, "create_model", untrained)
    monkeypatch.setattr(pretrained, "DEFAULT_BACKBONE", "test_vit")
    return asked


@pytest.fixture
def seen(monkeypatch):
    """The side of each image that reaches a backbone."""
    sides, forward = [], Preprocess.forward

    def noting(self, inputs):
        sides.extend([(images := forward(self, inputs)).shape[-1]] * len(inputs))
        return images

    monkeypatch.setattr(Preprocess, "forward", noting)
    return sides


@pytest.mark.parametrize(
    ("options", "side", "model", "size"),
    [
        ("", 70, "test_vit", 112),
        ("--size 80", 70, "test_vit", 80),
        ("--backbone timm", 16, "test_vit", 112),
        ("--backbone timm/test_resnet --size 48", 70, "test_resnet", 48),
        ("--backbone test_vit2 --selector ncm:features=lifted:size=9", 16, "test_vit2", 112),
        ("--backbone timm/test_vit2 --size 32 --selector msp", 16, "test_vit2", 32),
        ("--size 96 --expert head:features=timm/test_resnet", 70, "test_resnet", 96),
    ],
)
def test_one_backbone_is_fetched_once_and_sees_each_image_once(
    options, side, model, size, cli, hub, seen, tmp_path
):
    file, data = tmp_path / "model", write_images(tmp_path / "a", side=side)
    assert cli("learn", file, data, "--epochs", 1, *options.split()).exit_code == 0
    assert f"Backbone: timm/{model} at {size} px\n" in cli("inspect", file).output
    for more in ["--replace"], ["--domain", "b"]:
        seen.clear()
        assert cli("learn", file, data, "--epochs", 1, *more).exit_code == 0
        assert seen == [size] * (1 + 20)  # one input tells the features' width
    assert hub == [model]


def test_a_fine_tuned_expert_takes_the_backbone_and_the_size_too(hub, seen, tmp_path):
    options = {"backbone": "timm/test_resnet", "size": 40, "expert": "timm", "epochs": 1}
    learn(ExpertEnsemble(), write_images(tmp_path / "a"), **options)
    assert set(hub) == {"test_resnet"} and set(seen) == {40}


def test_a_model_keeps_its_backbone(hub, tmp_path):
    model, data = ExpertEnsemble(), write_images(tmp_path / "a")
    for domain in "ab":
        learn(model, data, domain=domain, backbone="timm/test_vit", size=32, epochs=1)
    with pytest.raises(TceemError, match="keeps its backbone, and this has timm/test_vit"):
        learn(model, data, domain="c", backbone="timm/test_resnet")


def test_a_model_keeps_the_resolution_of_its_backbone(hub, tmp_path):
    model, data = ExpertEnsemble(), write_images(tmp_path / "a", count=3, side=70)
    learn(model, data, epochs=1)
    assert model.input_shape == (3, 224, 224)
    with pytest.raises(TceemError, match="which is 112 px here"):
        learn(model, data, domain="b", size=224)
    model, selector = ExpertEnsemble(), "auto:features=timm:size=32"
    for domain in "ab":
        learn(model, data, domain=domain, selector=selector, size=80, epochs=1)
    assert model.task_names == ["a", "b"]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("expert", ["auto", "head"])
def test_a_released_model_learns_on_its_stored_backbone(version, expert, cli, hub, seen, tmp_path):
    with zipfile.ZipFile(Path(__file__).parents[1] / f"fixtures/models-{version}.zip") as archive:
        file = archive.extract("backbone.safetensors", tmp_path)
    old = ExpertEnsemble.load(file)
    old.records = replace(old.records, preprocessing={"mean": 0.0, "std": 1.0})
    old.save(file)
    data = write_images(tmp_path / "new", side=32)
    assert cli("learn", file, data, "--epochs", 1, "--expert", expert).exit_code == 0
    assert hub == [] and len(seen) == 1 + 20
    new, images = ExpertEnsemble.load(file), torch.rand(5, 3, 32, 32)
    (backbone,) = new.records.backbones
    assert torch.equal(backbone(images), old.records.features(images))
    assert new.task_names == ["a", "b", "new"]
