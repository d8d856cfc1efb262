"""From the path that a user gives to labelled data by domain."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from tceem_avalanche.data.folders import folder_domain, folder_domains, repeated_folders
from tceem_avalanche.data.labelled import Labelled
from tceem_avalanche.data.manifest import read_manifest
from tceem_avalanche.data.records import TEST, TRAIN, VALIDATION, clean_name, split_name
from tceem_avalanche.data.splitting import without_leaks
from tceem_avalanche.errors import TceemError


def read_domains(path: Path) -> Labelled:
    """All rows of a file, or of a folder of domains."""
    if not path.exists():
        raise TceemError(f"There is no file or folder {path}. Check the path.")
    if path.is_dir():
        return Labelled.of_images(folder_domains(path))
    data = Labelled.of_images(read_manifest(path))
    return data if data.domain[0] else _named(data, Path(path.name.removesuffix(".gz")).stem)


def training_data(path: Path, domain: str | None = None) -> dict[str, Labelled]:
    """By domain, or all as `domain`. Where the data has a split, only its training part."""
    data = _one_folder(path, domain, TRAIN) if path.is_dir() else _named(read_domains(path), domain)
    if not (domains := data.domain_rows(data.is_training)):
        raise TceemError(
            f"{path} has no training {data.inputs.noun}. Mark some with the split {TRAIN}."
        )
    return {name: data.subset(rows) for name, rows in domains.items()}


def evaluation_data(
    path: Path, domain: str | None = None
) -> tuple[dict[str, Labelled], dict[str, int]]:
    """By domain: the test part, else the validation part, else all. Also what was left out."""
    try:
        data = _one_folder(path, domain, TEST) if path.is_dir() else None
    except TceemError:
        if domain or not any(entry.is_dir() for entry in path.glob("*/*")):
            raise
        data = None
    data = data or _named(read_domains(path), domain)
    split = data.split.copy()
    for rows in data.domain_rows().values():
        if not any(split[rows]):
            split[rows] = TEST
    if set(split) <= {"", TRAIN, VALIDATION}:
        split[split == (VALIDATION if VALIDATION in split else TRAIN)] = TEST
    data, left_out = without_leaks(replace(data, split=split))
    tested = data.domain_rows(~data.is_training & (data.split != VALIDATION))
    return {name: data.subset(rows) for name, rows in tested.items()}, left_out


def _one_folder(path: Path, domain: str | None, part: str) -> Labelled:
    """A folder that is named after `part`, as in zoo/train, belongs to the domain above it."""
    folder = path.resolve()
    is_part = split_name(folder.name) == part and not folder.name[-1].isdigit()
    name = folder.parent.name if is_part else folder.name
    records = folder_domain(path, domain or name)
    if not domain and repeated_folders(records):
        raise TceemError(
            f"{path} looks like domain/class/image. Learn each domain's folder in turn; or, if "
            "its folders really are the classes, give --domain NAME."
        )
    return Labelled.of_images(records)


def _named(data: Labelled, name: str | None) -> Labelled:
    return replace(data, domain=np.full(len(data), clean_name(name), object)) if name else data
