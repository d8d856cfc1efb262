"""The named streams, on miniature trees in their official layouts."""

import itertools
import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from torchvision import transforms
from torchvision.datasets import CIFAR100, cifar

from tceem_avalanche import TceemError
from tceem_avalanche.bench.config import Experiment
from tceem_avalanche.bench.methods import parse_method
from tceem_avalanche.ensemble.backbones import backbone_options
from tceem_avalanche.streams import published

RANDOM = np.random.default_rng(0)


def write(file, shape=(8, 8)):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(RANDOM.integers(0, 256, (*shape, 3), dtype=np.uint8)).save(file)


def sizes(part):
    return {name: len(source) for name, source in part.items()}


def test_core50_trains_on_eight_sessions_and_tests_on_three_others(tmp_path, monkeypatch):
    def download(root, download):
        for s, o in itertools.product(range(1, 12), (1, 2, 10)):
            write(root / f"core50_128x128/s{s}/o{o}/C_{s:02}_{o:02}_000.png")

    monkeypatch.setattr("avalanche.benchmarks.datasets.CORe50Dataset", download)
    stream = published.core50(tmp_path)
    assert list(stream.train) == ["s1", "s2", "s4", "s5", "s6", "s8", "s9", "s11"]
    assert sizes(stream.test) == {"s3": 3, "s7": 3, "s10": 3}
    assert stream.classes == ["o1", "o2", "o10"] and not any(map(stream.task_of, stream.test))
    given = published.core50(Path("nowhere"), tmp_path / "core50/core50_128x128")
    assert given.fingerprint == stream.fingerprint


def test_domainnet_follows_the_official_lists(tmp_path):
    domains = ["clipart", "infograph", "painting", "quickdraw", "real", "sketch"]
    for domain in domains:
        names = [f"{domain}/{c}/{domain}_{n}.jpg" for c in ("axe", "The_Mona_Lisa") for n in "123"]
        for name in names:
            write(tmp_path / name)
        lines = [f"{name} {number // 3}\n" for number, name in enumerate(names)]
        (tmp_path / f"{domain}_train.txt").write_text("".join(lines[:2] + lines[3:4]))
        (tmp_path / f"{domain}_test.txt").write_text("".join(lines[2::3]))
    stream = published.domainnet(Path("nowhere"), tmp_path)
    assert list(sizes(stream.train).items()) == [(domain, 3) for domain in domains]
    assert [source.labels.tolist() for source in stream.test.values()] == [[0, 1]] * 6
    (tmp_path / "real_test.txt").unlink()
    with pytest.raises(TceemError, match=r"no real_test\.txt.*:root=PATH"):
        published.domainnet(Path("nowhere"), tmp_path)


@pytest.mark.parametrize("last", ["Real World", "Real_World"])
def test_office_home_tests_on_three_tenths(last, tmp_path):
    for parts in itertools.product(["Art", "Clipart", "Product", last], ["Bed", "Mug"], range(10)):
        write(tmp_path / "OfficeHomeDataset_10072016/{}/{}/{:05}.jpg".format(*parts))
    stream = published.office_home(Path("nowhere"), tmp_path)
    assert sizes(stream.train) == dict.fromkeys(["Art", "Clipart", "Product", "Real World"], 14)
    assert all(source.labels.bincount().tolist() == [3, 3] for source in stream.test.values())
    assert published.office_home(tmp_path, tmp_path, seed=1).fingerprint != stream.fingerprint


def test_split_cifar100_has_icarls_order(tmp_path, monkeypatch):
    (folder := tmp_path / "cifar-100-python").mkdir()
    images = np.arange(100, dtype=np.uint8)[:, None].repeat(3072, 1)
    part = {"data": images, "fine_labels": list(range(100))}
    meta = {"fine_label_names": [f"class {number}" for number in range(100)]}
    for name, content in ("train", part), ("test", part), ("meta", meta):
        (folder / name).write_bytes(pickle.dumps(content))
    monkeypatch.setattr(cifar, "check_integrity", lambda *_: True)
    monkeypatch.setattr(CIFAR100, "download", lambda _: None)
    stream = published.split_cifar100(Path("nowhere"), folder)
    first = next(iter(stream.train.values()))
    assert first.labels.tolist() == sorted([68, 56, 78, 8, 23, 84, 90, 65, 74, 76])
    assert (255 * first.inputs[:, 0, 0, 0]).round().tolist() == first.labels.tolist()
    assert list(sizes(stream.test).values()) == [10] * 10


def test_cddb_has_the_five_hard_domains_and_reads_the_centre_as_the_papers_do(tmp_path):
    domains = ["gaugan", "biggan", "wild", "whichfaceisreal", "san"]
    for parts in itertools.product([*domains, "crn"], ["train", "val"], ["0_real", "1_fake"]):
        write(tmp_path.joinpath("CDDB", *parts, "0.png"), (90, 120))
    stream = published.cddb(Path("nowhere"), tmp_path, size=56)
    assert list(sizes(stream.train).items()) == [(domain, 2) for domain in domains]
    assert list(stream.test) == domains and stream.classes == ["0_real", "1_fake"]
    bicubic = transforms.InterpolationMode.BICUBIC
    steps = transforms.Resize(64, bicubic), transforms.CenterCrop(56), transforms.ToTensor()
    expected = transforms.Compose(steps)(Image.open(tmp_path / "CDDB/wild/val/1_fake/0.png"))
    np.testing.assert_allclose(stream.test["wild"][1][0], expected, atol=1e-6)
    assert list(published.cddb(tmp_path, tmp_path, domains=("san", "Wild")).train) == [
        "san",
        "wild",
    ]
    with pytest.raises(TceemError, match="Did you mean 'biggan'"):
        published.cddb(tmp_path, tmp_path, domains=("bigan",))


@pytest.mark.parametrize("name", ["cddb", "core50", "domainnet", "office-home", "split-cifar100"])
def test_each_has_a_config_in_which_all_methods_read_the_class_token_of_plain_pixels(name):
    experiment = Experiment.read(Path(__file__).parents[2] / f"benchmarks/published/{name}.toml")
    assert experiment.streams == [(None, name)] and "order" not in experiment.vary
    backbone = backbone_options(experiment.backbone, experiment.size)
    for text in experiment.methods:
        method = parse_method(text, experiment.training, {}, backbone=backbone)
        features = method.parts["expert"].create().features
        assert (features.size, features.middle, features.normalise) == (224, False, False)
