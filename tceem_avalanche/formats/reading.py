"""From the path that a user gives to labelled data by domain."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.arrays import read_arrays
from tceem_avalanche.formats.images.folders import folder_domain, folder_domains, repeated_folders
from tceem_avalanche.formats.images.manifest import is_manifest, read_manifest
from tceem_avalanche.formats.labelled import Labelled
from tceem_avalanche.formats.records import TEST, TRAIN, VALIDATION, clean_name, split_name
from tceem_avalanche.formats.splitting import without_leaks
from tceem_avalanche.formats.table_rows import read_table
from tceem_avalanche.formats.tables.table_files import is_frame, is_parquet

if TYPE_CHECKING:
    from pandas import DataFrame

#: What the verbs take: a folder, a file or a DataFrame; or, beside labels, any inputs.
type Data = str | PathLike[str] | DataFrame | Tensor | np.ndarray | Sequence[object]
type Labels = ArrayLike | Tensor


def read_domains(source: Any) -> Labelled:
    """All of a folder of domains, a manifest, a table, or a pair of inputs and labels."""
    if isinstance(source, tuple):
        data = _pair(*source)
    elif is_frame(source):
        data = Labelled.of(*read_table(source))
    elif not source.exists():
        raise TceemError(f"There is no file or folder {source}. Check the path.")
    elif source.is_dir():
        return Labelled.of_images(folder_domains(source))
    else:
        is_list = not is_parquet(source) and is_manifest(source)
        data = (
            Labelled.of_images(read_manifest(source))
            if is_list
            else Labelled.of(*read_table(source))
        )
    return data if data.domain[0] else _named(data, _default_name(source))


def is_default_name(source: Any, domains: list[str]) -> bool:
    """Whether `domains` may be named after a folder or a file, and not in a column."""
    is_folder = isinstance(source, Path) and source.is_dir()
    return is_folder or domains == [clean_name(_default_name(source))]


def _default_name(source: Any) -> str:
    return Path(source.name.removesuffix(".gz")).stem if isinstance(source, Path) else "data"


def training_data(source: Any, domain: str | None = None) -> dict[str, Labelled]:
    """By domain, or all as `domain`. Where the data has a split, only its training part.

    `source` is the path of one domain's folder, of a manifest or of a table. Or it is a
    DataFrame, or a pair of inputs and labels.
    """
    data = _one_folder(source, domain, TRAIN) or _named(read_domains(source), domain)
    if not (domains := data.domain_rows(data.is_training)):
        raise TceemError(
            f"The data has no training {data.inputs.noun}. Mark some with the split {TRAIN}."
        )
    return {name: data.subset(rows) for name, rows in domains.items()}


def evaluation_data(
    source: Any, domain: str | None = None, part: str = TEST
) -> tuple[dict[str, Labelled], dict[str, int]]:
    """By domain: the test or the validation `part`, or all where there is no split.

    The validation part stands in for a missing test part. The counts are of what was left out.
    """
    try:
        data = _one_folder(source, domain, part)
    except TceemError:  # it may be a folder of domains
        if domain or not any(entry.is_dir() for entry in source.glob("*/*")):
            raise
        data = None
    data = data or _named(read_domains(source), domain)
    split = data.split.copy()
    for rows in data.domain_rows().values():
        if not any(split[rows]):
            split[rows] = part
    if part == TEST and set(split) <= {"", TRAIN, VALIDATION}:
        split[split == VALIDATION] = TEST
    data = replace(data, split=split)
    data = data.subset(np.flatnonzero(data.is_training | (split == VALIDATION) | (part == TEST)))
    if len(data):
        data, left_out = without_leaks(data)
    if not (
        domains := data.domain_rows(
            ~data.is_training & ((data.split == VALIDATION) == (part != TEST))
        )
    ):
        raise TceemError(
            f"The data has a split, but no {part} {data.inputs.noun} that training has not seen. "
            f"Mark some with the split {part}, or give data that has no split."
        )
    return {name: data.subset(rows) for name, rows in domains.items()}, left_out


def _pair(inputs: Any, labels: Any) -> Labelled:
    if not is_frame(inputs):
        return Labelled.of(*read_arrays(inputs, labels))
    if np.shape(labels) != (len(inputs),):
        raise TceemError(
            f"Give one label for each of the {len(inputs)} rows, not {np.shape(labels)}."
        )
    return Labelled.of(*read_table(inputs.assign(label=np.asarray(labels))))


def _one_folder(path: Any, domain: str | None, part: str) -> Labelled | None:
    """A folder that is named after `part`, as in zoo/train, belongs to the domain above it."""
    if not isinstance(path, Path) or not path.is_dir():
        return None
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
