"""The streams on which methods for pretrained backbones are compared, in their usual protocols."""

import contextlib
import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torchvision import datasets

from tceem_avalanche.data.holdout import stratified_split
from tceem_avalanche.data.source import Source
from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.images.entry import ImageEntry
from tceem_avalanche.formats.images.folders import folder_domain
from tceem_avalanche.formats.labelled import Labelled
from tceem_avalanche.formats.records import TEST, TRAIN, natural_order, words
from tceem_avalanche.options import Count, Index
from tceem_avalanche.streams.own import stream_of
from tceem_avalanche.streams.stream import Stream

_CORE50 = {TRAIN: (1, 2, 4, 5, 6, 8, 9, 11), TEST: (3, 7, 10)}
_DOMAINNET = "clipart", "infograph", "painting", "quickdraw", "real", "sketch"
_OFFICE_HOME = "Art", "Clipart", "Product", "Real World"


def core50(data_dir: Path, root: Path | None = None, size: Count | None = None) -> Stream:
    """CORe50's 50 objects: eight sessions in turn, tested on the three others."""
    if root is None:
        root = data_dir / "core50"
        if not any([*root.glob("s11"), *root.glob("*/s11")]):
            _download_core50(root)
    layout = "s1 to s11, each with the folders o1 to o50"
    records = [
        replace(record, split=split)
        for split, sessions in _CORE50.items()
        for name in (f"s{number}" for number in sessions)
        for record in folder_domain(_found(root, name, layout), name)
    ]
    return _stream(records, size or 128)


def _download_core50(root: Path) -> None:
    from avalanche.benchmarks.datasets import CORe50Dataset

    try:
        CORe50Dataset(root, download=True)
    except (RuntimeError, OSError) as error:
        raise TceemError(
            f"CORe50 could not be downloaded ({type(error).__name__}). Unpack core50_128x128.zip "
            f"into {root}, or name its folder with :root=PATH."
        ) from error


def domainnet(data_dir: Path, root: Path | None = None, size: Count | None = None) -> Stream:
    """DomainNet's six domains and 345 classes, with the official training and test lists."""
    root, records = root or data_dir / "domainnet", []
    layout = "a folder for each domain, beside lists such as clipart_train.txt and clipart_test.txt"
    for domain in _DOMAINNET:
        images = _found(root, domain, layout).parent
        for split in TRAIN, TEST:
            listing = _found(root, f"{domain}_{split}.txt", layout).read_text(encoding="utf-8-sig")
            files = (Path(line.split()[0]) for line in listing.splitlines() if line.strip())
            records += [
                ImageEntry(images / file, file.parent.name, domain, split) for file in files
            ]
    return _stream(records, size)


def office_home(
    data_dir: Path, root: Path | None = None, size: Count | None = None, seed: Index = 0
) -> Stream:
    """Office-Home's four domains and 65 classes. 30% of each class test; no split is official."""
    root, records = root or data_dir / "office-home", []
    layout = "the folders Art, Clipart, Product and Real World"
    for domain in _OFFICE_HOME:
        own = folder_domain(_found(root, domain, layout), domain)
        labels = torch.tensor(np.unique([record.label for record in own], return_inverse=True)[1])
        tested = set(stratified_split(labels, 0.3, seed)[1].tolist())
        records += [replace(r, split=TEST if n in tested else TRAIN) for n, r in enumerate(own)]
    return _stream(records, size)


def split_cifar100(
    data_dir: Path, root: Path | None = None, experiences: Count = 10, seed: Index = 1993
) -> Stream:
    """CIFAR-100's classes in iCaRL's shuffled order, divided among the experiences (class-IL)."""
    root = root or data_dir
    root = root.parent if root.name == datasets.CIFAR100.base_folder else root
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            parts = [datasets.CIFAR100(root, train, download=True) for train in (True, False)]
    except (RuntimeError, OSError) as error:
        raise TceemError(
            f"CIFAR-100 is missing or damaged and could not be downloaded ({type(error).__name__})."
            f" Unpack cifar-100-python.tar.gz into {root}, or name its folder with :root=PATH."
        ) from error
    if experiences > len(classes := parts[0].classes):
        raise TceemError(f"{len(classes)} classes are too few for {experiences} experiences.")
    groups = np.array_split(np.random.RandomState(seed).permutation(len(classes)), experiences)

    def divided(part: datasets.CIFAR100) -> dict[str, Source]:
        images, labels = torch.tensor(part.data).permute(0, 3, 1, 2), torch.tensor(part.targets)
        masks = (torch.isin(labels, torch.tensor(group)) for group in groups)
        sources = (Source(images[mask].contiguous() / 255, labels[mask]) for mask in masks)
        return {f"classes-{number}": source for number, source in enumerate(sources)}

    return Stream(divided(parts[0]), divided(parts[1]), classes)


def _found(root: Path, name: str, layout: str) -> Path:
    """In `root` or one level down, where an archive unpacks, however its words are joined."""
    for entry in (*sorted(root.glob("*")), *sorted(root.glob("*/*"))):
        if words(entry.name) == words(name):
            return entry
    raise TceemError(f"Found no {name} in {root}. Name a folder with :root=PATH that has {layout}.")


def _stream(records: list[ImageEntry], size: int | None) -> Stream:
    data = Labelled.of_images(records)
    return stream_of(data, sorted(data.classes, key=natural_order), size)
