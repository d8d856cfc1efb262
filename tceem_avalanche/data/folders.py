"""Images in folders whose names give domain, split and class."""

import os
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tceem_avalanche.data.manifest import read_manifest
from tceem_avalanche.data.records import IMAGE_SUFFIXES, Record, natural_order, split_name
from tceem_avalanche.errors import TceemError, TceemWarning

_LAYOUTS = "domain/{train,test}/class/image or domain/class/image"
_IN_DOMAIN = "class/image or {train,test}/class/image"
#: Phones write these, and Pillow alone cannot be relied on to read them.
_UNREAD_SUFFIXES = {".heic", ".heif", ".avif"}


def image_files(folder: Path, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The images under `folder` in natural order, without hidden and system files."""
    if (real := folder.resolve()) in _above:  # a link back up
        return
    for entry in _visible(folder):
        suffix = os.path.splitext(entry.name)[1].lower()
        if entry.is_dir():
            yield from image_files(folder / entry.name, _above | {real})
        elif suffix in IMAGE_SUFFIXES:
            yield folder / entry.name
        elif suffix in _UNREAD_SUFFIXES:
            message = f"The {suffix} files in {folder} are left out. Convert them to JPEG or PNG."
            warnings.warn(message, TceemWarning, stacklevel=1)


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
            raise TceemError(
                f"{file} is in no class folder of the domain {name!r}. If {name!r} is a class, "
                f"give the path one folder further up. A domain's images lie in {_IN_DOMAIN}."
            )
        records.append(Record(file, folders[bool(split)], name, split))
    if not records:
        raise TceemError(f"There are no images in {path}. Arrange them as {_IN_DOMAIN}.")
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
