"""The paper's LivDet-Iris streams, from data that the user is licensed to hold."""

import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, get_args

from tceem_avalanche.errors import TceemError, TceemWarning, listed
from tceem_avalanche.formats.images.entry import ImageEntry
from tceem_avalanche.formats.images.folders import folder_domain, image_files
from tceem_avalanche.formats.images.manifest import read_manifest
from tceem_avalanche.formats.labelled import Labelled
from tceem_avalanche.formats.names import TEST, TRAIN, clean_name, split_name, words
from tceem_avalanche.formats.pad_labels import PAD_CLASSES, with_pad_labels
from tceem_avalanche.options import Count, Names
from tceem_avalanche.streams.own import stream_of
from tceem_avalanche.streams.stream import Stream

Subset = Literal["clarkson", "warsaw", "notre-dame", "iiitd-wvu"]

#: Bona fide and attack images by split, as the paper's Tables 1 and 3 give them.
PUBLISHED_COUNTS = {
    "clarkson": {TRAIN: (2469, 2468), TEST: (1485, 1673)},
    "warsaw": {TRAIN: (1844, 2669), "test-known": (974, 2016), "test-unknown": (2350, 2160)},
    "notre-dame": {TRAIN: (600, 600), "test-known": (900, 900), "test-unknown": (900, 900)},
    "iiitd-wvu": {TRAIN: (2250, 4000), TEST: (702, 3507)},
    "post-mortem": {TRAIN: (0, 2400)},
    "livdet-2020": {TEST: (5331, 7101)},
}


def livdet_2017(
    data_dir: Path,
    root: Path | None = None,
    first: Path | None = None,
    second: Subset | None = None,
    size: Count | None = None,
    attacks: Names = (),
) -> Stream:
    """LivDet-Iris 2017: your first task if given, then one subset, or all four in sequence."""
    root = root or data_dir / "LivDet-Iris-2017"
    records = with_pad_labels(_read_domain(first, "first"), attacks) if first else []
    for name in [second] if second else get_args(Subset):
        subset = with_pad_labels(_read_subset(root, name), attacks)
        _compare_counts(subset, name)
        records += subset
    return stream_of(Labelled.of_images(records), PAD_CLASSES, size)


def livdet_2020(
    first: Path, second: Names, test: Path, size: Count | None = None, attacks: Names = ()
) -> Stream:
    """LivDet-Iris 2020: your first task, then the union of the second sets; one test set."""
    records = _training_set(first, "first", attacks)
    name = _name(Path(second[0])) if len(second) == 1 else "combined"
    for path in second:
        records += _training_set(Path(path), "second" if name == "first" else name, attacks)
    tested = [replace(record, split=TEST) for record in _read_domain(test, "livdet-2020")]
    tested = with_pad_labels(tested, attacks)
    _compare_counts(tested, "livdet-2020")
    return stream_of(Labelled.of_images(records + tested), PAD_CLASSES, size)


def table_columns(name: str, options: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The options of each stream in the paper's Table 2 or 4, by the name of its second task."""
    if name == "livdet-2017":
        if not options.get("first"):
            raise TceemError("livdet-2017-table needs a first task: add :first=PATH.")
        return {subset: {**options, "second": subset} for subset in get_args(Subset)}
    columns = {_name(Path(path)): {**options, "second": (path,)} for path in options["second"]}
    if len(columns) < len(options["second"]):
        raise TceemError("Two second-task sets have the same name. Rename one of them.")
    return {**columns, "combined": options} if len(columns) > 1 else columns


def _name(path: Path) -> str:
    return clean_name(path.stem if path.is_file() else path.resolve().name)


def _read_domain(path: Path, name: str) -> list[ImageEntry]:
    if not path.exists():
        raise TceemError(f"There is no file or folder {path}. Check the path.")
    if path.is_dir():
        return folder_domain(path, name)
    return [replace(record, domain=name) for record in read_manifest(path)]


def _training_set(path: Path, name: str, attacks: Names) -> list[ImageEntry]:
    """All of a set that has no split, else its training part."""
    is_post_mortem = "postmortem" in "".join(words(_name(path)))
    if is_post_mortem and path.is_dir():
        records = [ImageEntry(file, "post-mortem", name) for file in image_files(path)]
    else:
        records = _read_domain(path, name)
    records = [replace(r, split=TRAIN) for r in records if r.split in ("", TRAIN)]
    if not records:
        raise TceemError(f"There are no training images in {path}. Check the path and its split.")
    records = with_pad_labels(records, attacks)
    if is_post_mortem:
        _compare_counts(records, "post-mortem")
    return records


def _read_subset(root: Path, name: str) -> list[ImageEntry]:
    entries = sorted(root.iterdir()) if root.is_dir() else []
    matches = [entry for entry in entries if "".join(words(entry.stem)) == name.replace("-", "")]
    manifests = [entry for entry in matches if entry.suffix.lower() == ".csv"]
    if not (found := manifests or [entry for entry in matches if entry.is_dir()]):
        raise TceemError(
            f"Found no {name} in {root}. LivDet-Iris needs a signed licence and is not downloaded. "
            "Put the folders Clarkson, Warsaw, NotreDame and IIITD_WVU there, or a manifest such "
            f"as {name}.csv for each, or name another folder with :root=PATH."
        )
    if name != "warsaw" or manifests:
        return _read_domain(found[0], name)
    records = []
    for file in image_files(found[0]):
        split, fields = split_name(file.relative_to(found[0]).parts[0]), file.stem.split("_")
        if split is None or len(fields) < 2:
            raise TceemError(
                f"Cannot place {file}. Warsaw's images lie in train, test-known and test-unknown, "
                "with REAL or PRNT as the second field of the name. Otherwise, use a manifest."
            )
        records.append(ImageEntry(file, fields[1], name, split))
    return records


def _compare_counts(records: list[ImageEntry], name: str) -> None:
    counts, published = Counter((r.split, r.label) for r in records), PUBLISHED_COUNTS[name]
    differences = []
    for split in dict.fromkeys([*published, *(record.split for record in records)]):
        found = tuple(counts[split, label] for label in PAD_CLASSES)
        if found != (expected := published.get(split, (0, 0))):
            differences.append(f"{split or 'no split'}: {found}, in the paper {expected}")
    if differences:
        message = f"{name} has other counts of (bona fide, attack) images than the paper's:"
        warnings.warn(message + listed(differences), TceemWarning, stacklevel=2)
