"""Images in folders whose names give domain, split and class."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.images.decoding import holds_image
from tceem_avalanche.formats.images.entry import ImageEntry
from tceem_avalanche.formats.names import (
    IMAGE_ENDING,
    TRAIN,
    class_spelling,
    clean_name,
    natural_order,
    split_name,
    split_names,
    surely_split,
    words,
)

_LAYOUTS = "domain/{train,test}/class/image or domain/class/image"
_IN_DOMAIN = "class/image or {train,test}/class/image"
#: A folder that only wraps a class's images, as in Tiny ImageNet.
_WRAPPER = re.compile("(?i)images?|imgs?|photos?|pictures?|pics|frames|files|data|jpe?g|png")
_LEFTOVERS = "~", ".bak", ".tmp", ".part", ".crdownload"


def image_files(folder: Path, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The images under `folder` in natural order, without hidden and system files.

    A file with another ending is judged by its content.
    """
    if (real := folder.resolve()) in _above:  # a link back up
        return
    entries = _visible(folder)
    stems = {e.name: os.path.splitext(e.name)[0] for e in entries if IMAGE_ENDING.search(e.name)}
    twins = {stem for stem, count in Counter(stems.values()).items() if count > 1}
    converted = {s for name, s in stems.items() if s in twins and holds_image(folder / name)}
    for entry in entries:
        path = folder / entry.name
        if entry.is_dir():
            yield from image_files(path, _above | {real})
        elif entry.name in stems and stems[entry.name] not in converted:
            yield path
        elif not entry.name.endswith(_LEFTOVERS) and holds_image(path):
            yield path  # but not, say, the camera's raw file beside its JPEG


def _visible(folder: Path) -> list[os.DirEntry[str]]:
    entries = sorted(os.scandir(folder), key=lambda e: (natural_order(e.name), e.name))
    return [e for e in entries if e.name[0] != "." and e.name not in ("__MACOSX", "@eaDir")]


def folder_domain(path: Path, name: str) -> list[ImageEntry]:
    """One domain: ``class/image``, ``split/class/image`` or ``class/split/image``."""
    places = {file: file.parts[len(path.parts) : -1] for file in image_files(path)}
    if not places:
        raise TceemError(f"There are no images in {path}. Arrange them as {_IN_DOMAIN}.")
    distinct = set(places.values())
    outer = _outer_splits(path, distinct)
    inner = {} if outer else _inner_splits(path, distinct)
    entries = []
    for file, folders in places.items():
        split = outer.get(folders[0], "") if folders else ""
        if split and len(folders) == 1:
            raise TceemError(
                f"{file} is in no class folder of its split. Sort the images of {file.parent} "
                "into class folders, or move that folder away."
            )
        if not (rest := folders[bool(split) :]):
            raise TceemError(
                f"{file} is in no class folder of the domain {name!r}. If {name!r} is a class, "
                f"give the path one folder further up. A domain's images lie in {_IN_DOMAIN}."
            )
        split = split or (inner.get(rest[1], "") if len(rest) > 1 else "")
        entries.append(ImageEntry(file, clean_name(rest[0]), clean_name(name), split))
    return _with_one_spelling(entries)


def _with_one_spelling(entries: list[ImageEntry]) -> list[ImageEntry]:
    """Class folders that lie side by side are different classes. Others match by `name_key`."""
    labels: dict[tuple[str, str], dict[str, str]] = {}
    for entry in entries:
        labels.setdefault((entry.domain, entry.split), {})[entry.label] = entry.label
    known: dict[str, None] = {}
    for part, own in labels.items():
        labels[part] = class_spelling(known, own)
        known |= dict.fromkeys(labels[part].values())
    return [replace(r, label=labels[r.domain, r.split][r.label]) for r in entries]


def _outer_splits(path: Path, places: set[tuple[str, ...]]) -> dict[str, str]:
    """The splits among the folders of `path`. None, if train or test are classes there."""
    inside: dict[str, set[str]] = {}  # "" stands for images that lie in the folder itself
    for folders in filter(None, places):
        inside.setdefault(folders[0], set()).add(folders[1] if len(folders) > 1 else "")
    splits = split_names(inside)
    sure = [name for name in splits if surely_split(name) or not split_name(name)]
    others = sorted(inside.keys() - splits.keys())
    classes = {name for split in splits for name in inside[split]} - {""}
    uses = Counter(name for folder, names in inside.items() for name in {folder, *names})
    share_classes = bool(sure or not others) and any(uses[name] > 1 for name in classes)
    among_peers = len(splits) == 1 < len(others) and all("" not in inside[o] for o in others)
    hold_folders = any("" not in inside[name] for name in sure) and not among_peers
    if not (share_classes or hold_folders or len(sure) == len(inside)):
        return {}
    if strangers := [name for name in others if name not in classes]:
        raise TceemError(
            f"{path} has the split {min(splits)!r}, so it is unclear what {strangers[0]!r} beside "
            "it is. Name it train, validation or test, or move it away. If both are classes, "
            "list their images in a manifest."
        )
    return splits


def _inner_splits(path: Path, places: set[tuple[str, ...]]) -> dict[str, str]:
    """The splits that lie inside the class folders."""
    splits = split_names({name for folders in places for name in folders[1:]})
    if not _divide(splits):
        return {}
    if deep := [f for f in sorted(places) if len(f) != 2 and splits.keys() & set(f[1:])]:
        raise TceemError(
            f"{path.joinpath(*deep[0])} has a split where none is expected, as in a folder of "
            f"several domains. Give the folder further in. A domain's images lie in {_IN_DOMAIN}."
        )
    if strangers := [f for f in sorted(places) if len(f) > 1 and f[1] not in splits]:
        raise TceemError(
            f"It is unclear which split {path.joinpath(*strangers[0])} is. Name it train, "
            "validation or test, or move it away."
        )
    return splits


def _divide(splits: dict[str, str]) -> bool:
    """Whether these names tell a training part from a part that is kept from training."""
    tested = [name for name, split in splits.items() if split != TRAIN]
    return len(tested) < len(splits) and any(surely_split(n) or not split_name(n) for n in tested)


def folder_domains(path: Path) -> list[ImageEntry]:
    """A folder with one folder per domain, or the ``split/class/image`` of a single domain."""
    # Files beside the domains' folders, such as a figure, belong to no domain.
    folders = [entry.name for entry in _visible(path) if entry.is_dir()]
    above = frozenset([path.resolve()])
    names = [name for name in folders if next(image_files(path / name, above), None)]
    if not names:
        raise TceemError(f"There are no images in folders of {path}. Arrange them as {_LAYOUTS}.")
    splits = split_names(names)
    # Such as train beside test_external, or beside one other folder: as domains, both would train.
    others = [name for name in names if splits.get(name) != TRAIN]
    is_paired = len(others) == 1 or any(surely_split(w) for name in others for w in words(name))
    if _divide(splits) or (TRAIN in splits.values() and is_paired):
        entries = folder_domain(path, path.resolve().name)
        if list(splits.values()).count(TRAIN) > 1 or len(repeated_folders(entries)) > 1:
            raise TceemError(
                f"{path} has splits where its domains belong. Arrange it as {_LAYOUTS}."
            )
        return entries
    entries = []
    for name in names:
        domain = folder_domain(path / name, name)
        if not domain[0].split and len(repeated := repeated_folders(domain)) > 1:
            raise TceemError(
                f"It is unclear whether the folders of {path / name} are classes, or "
                f"{repeated[0]!r} and {repeated[1]!r} inside them. Arrange the images as "
                f"{_LAYOUTS}, or list them in a manifest."
            )
        entries += domain
    if len(names) > 1 and all(_WRAPPER.fullmatch(entry.label) for entry in entries):
        return folder_domain(path, path.resolve().name)
    return _with_one_spelling(entries)


def repeated_folders(entries: list[ImageEntry]) -> list[str]:
    """The folders found inside several supposed classes, which may be the real classes."""
    folders = {(entry.label, entry.path.parent.name) for entry in entries}
    uses = Counter(name for label, name in folders if clean_name(name) != label)
    if all(map(_WRAPPER.fullmatch, uses)):
        return []
    return sorted({name for name in uses if uses[name] > 1} - split_names(uses).keys())
