"""The data sets of `situations.py`, and the ways in which each is cut into training and test."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tceem_avalanche.data.holdout import stratified_split
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.features.base import as_features
from tceem_avalanche.formats.images.image_format import PHOTO_SIDE, ImageFormat

NAMES = ("office-caltech", "gas-drift", "solar-cells", "numerals")
SITUATIONS = ("whole", "5 a class", "half", "unseen", "30 each")


@dataclass
class Data:
    #: What the ensemble is given. For photos these are the features, computed once.
    inputs: Tensor
    features: Tensor
    labels: Tensor
    domains: Tensor
    is_photos: bool = False


@dataclass
class Case:
    situation: str
    #: The training rows of each domain, and the test rows of all.
    train: dict[int, Tensor]
    test: Tensor


def load(name: str, folder: Path, cache: Path) -> Data:
    if name == "gas-drift":
        table = pd.read_csv(next(folder.glob("gas-drift.csv*")))
        labels, domains = (pd.factorize(table.pop(c), sort=True)[0] for c in ("label", "domain"))
        columns = torch.tensor(table.to_numpy()).float().contiguous()
        return Data(columns, columns, torch.tensor(labels), torch.tensor(domains))
    if name == "numerals":
        files = sorted((folder / name).glob("*.npz"))
        scripts = sorted({file.stem.split("-")[0] for file in files})
        parts = [(np.load(file), scripts.index(file.stem.split("-")[0])) for file in files]
        images = torch.cat([torch.tensor(part["images"]) for part, _ in parts])
        images = images.float().mean(3)[:, None] / 255
        labels = torch.cat([torch.tensor(part["labels"]).long() for part, _ in parts])
        domains = torch.cat([torch.full(part["labels"].shape, n) for part, n in parts])
        return Data(images, default_features(images), labels, domains)
    paths = sorted((folder / name).glob("*/*/*"))
    if not (file := cache / f"{name}.pt").exists():
        shape = ImageFormat(3, PHOTO_SIDE, PHOTO_SIDE)
        batches = (torch.stack(list(map(shape.decode, part))) for part in _chunks(paths, 512))
        cache.mkdir(parents=True, exist_ok=True)
        torch.save(torch.cat(list(map(default_features, batches))), file)
    names = (pd.Series([path.parts[level] for path in paths]) for level in (-2, -3))
    labels, domains = (torch.tensor(pd.factorize(own, sort=True)[0]) for own in names)
    features = torch.load(file)
    return Data(features, features, labels, domains, is_photos=True)


def _chunks(paths: list[Path], size: int) -> list[list[Path]]:
    return [paths[start : start + size] for start in range(0, len(paths), size)]


def default_features(inputs: Tensor) -> Tensor:
    samples = Samples(inputs)
    return samples.features_of(as_features("auto").prepare(samples))


def split(data: Data, seed: int, validation: bool) -> tuple[dict[int, Tensor], Tensor]:
    """Each domain's training rows in a random order, and the 30% of each cell that is tested.

    For validation the first split's training part is split again, and its test part left out.
    """
    cells, rows = data.domains * 10_000 + data.labels, torch.arange(len(data.labels))
    if validation:
        rows, seed = stratified_split(cells, 0.3, 0)[0], 100 + seed
    train, test = (rows[part] for part in stratified_split(cells[rows], 0.3, seed))
    train = train[torch.randperm(len(train), generator=torch.Generator().manual_seed(seed))]
    return {d: train[data.domains[train] == d] for d in data.domains.unique().tolist()}, test


def first_of_each_class(data: Data, rows: Tensor, count: int) -> Tensor:
    own = data.labels[rows]
    return torch.cat([rows[own == label][:count] for label in own.unique()])


def cases(data: Data, train: dict[int, Tensor], test: Tensor) -> Iterator[Case]:
    """Every situation, with every choice of the whole domain, the half and the unseen domain."""
    yield Case("whole", train, test)
    few = {d: first_of_each_class(data, rows, 5) for d, rows in train.items()}
    for first in train:
        yield Case("5 a class", few | {first: train[first]}, test[data.domains[test] != first])
    for start in range(0, 90, 30):
        yield Case("30 each", {d: rows.roll(-start)[:30] for d, rows in train.items()}, test)
    for parity in range(2):
        halves = {d: rows[(data.labels[rows] + d) % 2 == parity] for d, rows in train.items()}
        yield Case("half", halves, test)
    for unseen in train:
        own = test[data.domains[test] == unseen]
        others = {d: rows for d, rows in train.items() if d != unseen}
        yield Case("unseen", others, own)
        for parity in range(2):
            half = train[unseen][data.labels[train[unseen]] % 2 == parity]
            yield Case("partial", others | {unseen: half}, own)
