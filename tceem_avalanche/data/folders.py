"""Images in folders whose names give domain, split and class."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tceem_avalanche.data.manifest import read_manifest
from tceem_avalanche.data.records import IMAGE_SUFFIXES, Record, natural_order, split_name
from tceem_avalanche.errors import TceemError

_LAYOUTS = "domain/{train,test}/class/image or domain/class/image"


def image_files(folder: Path, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The images under `folder` in natural order, without hidden and system files."""
    if (real := folder.resolve()) in _above:  # a link back up
        return
    for entry in _visible(folder):
        if entry.is_dir():
            yield from image_files(folder / entry.name, _above | {real})
        elif os.path.splitext(entry.name)[1].lower() in IMAGE_SUFFIXES:
            yield folder / entry.name


def _visible(folder: Path) -> list[os.DirEntry[str]]:
    entries = sorted(os.scandir(folder), key=lambda e: (natural_order(e.name), e.name))
    return [e for e in entries if e.name[0] != "." and e.name not in ("__MACOSX", "@eaDir")]


def read_domain(path: Path, name: str) -> list[Record]:
    """One domain: a manifest, or a folder of ``class/image`` or ``{train,test}/class/image``."""
    _require_exists(path)
    if path.is_file():
        return [replace(record, domain=name) for record in read_manifest(path)]
    records = []
    for file in image_files(path):
        folders = file.parts[len(path.parts) : -1]
        split = (split_name(folders[0]) if folders else None) or ""
        if len(folders) < 1 + bool(split):
            raise TceemError(f"{file} is in no class folder. Arrange the images as {_LAYOUTS}.")
        records.append(Record(file, folders[bool(split)], name, split))
    if not records:
        raise TceemError(f"There are no images in {path}. Arrange them as {_LAYOUTS}.")
    return records


def read_domains(path: Path) -> list[Record]:
    """A manifest, or a folder with one folder per domain."""
    _require_exists(path)
    if path.is_file():
        records = read_manifest(path)
        if any(r.domain for r in records) and (blank := [r for r in records if not r.domain]):
            raise TceemError(f"{blank[0].row} has no domain. Fill it in for every row.")
        return [replace(record, domain=record.domain or path.stem) for record in records]
    # Files beside the domains' folders, such as a figure, belong to no domain.
    folders = [entry.name for entry in _visible(path) if entry.is_dir()]
    above = frozenset([path.resolve()])
    domains = [name for name in folders if next(image_files(path / name, above), None)]
    if not domains:
        raise TceemError(f"There are no images in folders of {path}. Arrange them as {_LAYOUTS}.")
    if all(map(split_name, domains)):
        raise TceemError(f"{path} has splits where its domains belong. Arrange it as {_LAYOUTS}.")
    return [record for name in domains for record in read_domain(path / name, name)]


def looks_like_domains(records: list[Record]) -> bool:
    """Whether the supposed classes of one domain hold folders with the same names."""
    inner = {(r.label, r.path.parent.name) for r in records if r.path.parent.name != r.label}
    return len({name for _, name in inner}) < len(inner)


def _require_exists(path: Path) -> None:
    if not path.exists():
        raise TceemError(f"There is no file or folder {path}. Check the path.")
