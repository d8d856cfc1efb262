"""The streams on which methods for pretrained backbones are compared, in their usual protocols."""

import contextlib
import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision import datasets
from torchvision.transforms import v2

from tceem_avalanche.data.holdout import stratified_split
from tceem_avalanche.data.source import Source
from tceem_avalanche.errors import TceemError, unknown_name
from tceem_avalanche.formats.images.entry import ImageEntry
from tceem_avalanche.formats.images.folders import folder_domain
from tceem_avalanche.formats.images.image_format import PHOTO_SIDE, ImageFiles, ImageFormat
from tceem_avalanche.formats.labelled import Labelled
from tceem_avalanche.formats.names import TEST, TRAIN, natural_order, words
from tceem_avalanche.options import Count, Index, Names
from tceem_avalanche.streams.own import stream_of
from tceem_avalanche.streams.stream import Stream

_CORE50, _CORE50_TEST = ("s1", "s2", "s4", "s5", "s6", "s8", "s9", "s11"), ("s3", "s7", "s10")
_CDDB = "gaugan", "biggan", "wild", "whichfaceisreal", "san"
_DOMAINNET = "clipart", "infograph", "painting", "quickdraw", "real", "sketch"
_OFFICE_HOME = "Art", "Clipart", "Product", "Real World"


class _CentreCrop(ImageFormat):
    """As the papers read a photo: its shorter side at 256/224 of the size, and the centre of it."""

    def read(self, entry: ImageEntry) -> Tensor:
        with Image.open(entry.path) as image:
            side = round(self.width * 256 / 224)
            resized = v2.functional.resize(image.convert("RGB"), [side], Image.Resampling.BICUBIC)
        return self.decode(v2.functional.center_crop(resized, [self.height, self.width]))


def core50(
    data_dir: Path, root: Path | None = None, size: Count | None = None, domains: Names = ()
) -> Stream:
    """CORe50's 50 objects: eight sessions in turn, tested on the three others."""
    if root is None:
        root = data_dir / "core50"
        if not any([*root.glob("s11"), *root.glob("*/s11")]):
            _download_core50(root)
    layout = "s1 to s11, each with the folders o1 to o50"
    records = [
        replace(record, split=split)
        for split, names in ((TRAIN, _chosen(domains, _CORE50)), (TEST, _CORE50_TEST))
        for name in names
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


def cddb(
    data_dir: Path, root: Path | None = None, size: Count | None = None, domains: Names = ()
) -> Stream:
    """CDDB-Hard: real and fake images from five sources of deepfakes, with the official split."""
    root, records = root or data_dir / "cddb", []
    layout = f"{', '.join(_CDDB)}, each with train and val, and in those 0_real and 1_fake"
    for domain in _chosen(domains, _CDDB):
        folder = _found(root, domain, layout)
        for split, name in (TRAIN, "train"), (TEST, "val"):
            own = folder_domain(_found(folder, name, layout), domain)
            records += [replace(record, split=split) for record in own]
    return _stream(records, size)


def domainnet(
    data_dir: Path, root: Path | None = None, size: Count | None = None, domains: Names = ()
) -> Stream:
    """DomainNet's six domains and 345 classes, with the official training and test lists."""
    root, records = root or data_dir / "domainnet", []
    layout = "a folder for each domain, beside lists such as clipart_train.txt and clipart_test.txt"
    for domain in _chosen(domains, _DOMAINNET):
        images = _found(root, domain, layout).parent
        for split in TRAIN, TEST:
            listing = _found(root, f"{domain}_{split}.txt", layout).read_text(encoding="utf-8-sig")
            files = (Path(line.split()[0]) for line in listing.splitlines() if line.strip())
            records += [
                ImageEntry(images / file, file.parent.name, domain, split) for file in files
            ]
    return _stream(records, size)


def office_home(
    data_dir: Path,
    root: Path | None = None,
    size: Count | None = None,
    seed: Index = 0,
    domains: Names = (),
) -> Stream:
    """Office-Home's four domains and 65 classes. 30% of each class test; no split is official."""
    root, records = root or data_dir / "office-home", []
    layout = "the folders Art, Clipart, Product and Real World"
    for domain in _chosen(domains, _OFFICE_HOME):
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


def _chosen(domains: Names, known: tuple[str, ...]) -> list[str]:
    """The `domains` in the user's order, as the data set spells them; all if none are given."""
    spelled = {tuple(words(name)): name for name in known}
    for name in domains:
        if tuple(words(name)) not in spelled:
            raise unknown_name("domain", name, known)
    return list(dict.fromkeys(spelled[tuple(words(name))] for name in domains or known))


def _found(root: Path, name: str, layout: str) -> Path:
    """In `root` or one level down, where an archive unpacks, however its words are joined."""
    for entry in (*sorted(root.glob("*")), *sorted(root.glob("*/*"))):
        if words(entry.name) == words(name):
            return entry
    raise TceemError(f"Found no {name} in {root}. Name a folder with :root=PATH that has {layout}.")


def _stream(records: list[ImageEntry], size: int | None) -> Stream:
    data = Labelled.of_images(records)
    stream = stream_of(data, sorted(data.classes, key=natural_order))
    shape = _CentreCrop(3, size or PHOTO_SIDE, size or PHOTO_SIDE)
    for source in *stream.train.values(), *stream.test.values():
        if isinstance(files := source.inputs, ImageFiles):
            source.inputs = ImageFiles(files.entries, files.digests, shape)
    return stream
