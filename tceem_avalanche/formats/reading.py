"""From the path that a user gives to labelled data by domain."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from tceem_avalanche.errors import TceemError
from tceem_avalanche.files import FilePath
from tceem_avalanche.formats.arrays import ArrayRows, as_tensor
from tceem_avalanche.formats.column_roles import UNSTATED, ColumnRoles
from tceem_avalanche.formats.description import require_classes, role_cells
from tceem_avalanche.formats.image_list import ImageList
from tceem_avalanche.formats.images.entry import Content, given_images
from tceem_avalanche.formats.images.folders import folder_domain, folder_domains, repeated_folders
from tceem_avalanche.formats.images.manifest import image_column, labelled_entries, open_rows
from tceem_avalanche.formats.label_types import hidden_type
from tceem_avalanche.formats.labelled import Inputs, Labelled
from tceem_avalanche.formats.names import TEST, TRAIN, VALIDATION, clean_name, split_name
from tceem_avalanche.formats.splitting import without_leaks
from tceem_avalanche.formats.table_rows import read_table
from tceem_avalanche.formats.tables.cells import Column
from tceem_avalanche.formats.tables.table_files import is_frame, is_parquet

if TYPE_CHECKING:
    from pandas import DataFrame, Series

#: A folder, a manifest, a table as a file or a DataFrame, an array, or a list of images.
type Data = FilePath | DataFrame | np.ndarray | Tensor | Sequence[FilePath | Content]
#: The class of each input, for data that does not hold its labels.
type Labels = Sequence[str | int | float] | Series | np.ndarray | Tensor
#: The same as the readers take it.
type Origin = Path | DataFrame | tuple[Data, Labels]


def read_domains(source: Origin, roles: ColumnRoles = UNSTATED) -> Labelled:
    """All of a folder of domains, a manifest, a table, or a pair of inputs and labels."""
    if isinstance(source, tuple):
        data = _pair(source[0], source[1], roles)
    elif is_frame(source):
        data = _rows(source, roles)
    elif not isinstance(source, Path):
        raise TceemError("These inputs have no labels. Give one for each, as the next argument.")
    elif not source.exists():
        raise TceemError(f"There is no file or folder {source}. Check the path.")
    elif _is_image_folder(source):
        roles.require_none("a folder of images")
        return Labelled.of_images(folder_domains(source))
    else:
        data = _rows(source, roles)
    return data if data.domain[0] else _named(data, _default_name(source))


def _is_image_folder(source: Origin) -> bool:
    return isinstance(source, Path) and source.is_dir() and not is_parquet(source)


def is_default_name(source: Origin, domains: list[str]) -> bool:
    """Whether `domains` may be named after a folder or a file, and not in a column."""
    return _is_image_folder(source) or domains == [clean_name(_default_name(source))]


def _default_name(source: Origin) -> str:
    return (
        Path(source.absolute().name.removesuffix(".gz")).stem
        if isinstance(source, Path)
        else "data"
    )


def training_data(
    source: Origin, domain: str | None = None, roles: ColumnRoles = UNSTATED
) -> dict[str, Labelled]:
    """By domain, or all as `domain`. Where the data has a split, only its training part.

    `source` is the path of one domain's folder, of a manifest or of a table. Or it is a
    DataFrame, or a pair of inputs and labels.
    """
    data = _one_folder(source, domain, TRAIN, roles) or _all_as(domain, source, roles)
    data = data.without_weightless()
    if not (domains := data.domain_rows(data.is_training)):
        raise TceemError(
            f"The data has no training {data.inputs.noun}. Mark some with the split {TRAIN}"
            + (", and give them a weight above 0." if data.weights is not None else ".")
        )
    return {name: data.subset(rows) for name, rows in domains.items()}


def evaluation_data(
    source: Origin, domain: str | None = None, part: str = TEST, roles: ColumnRoles = UNSTATED
) -> tuple[dict[str, Labelled], dict[str, int]]:
    """By domain: the test or the validation `part`, or all where there is no split.

    The validation part stands in for a missing test part. The counts are of what was left out.
    """
    try:
        data = _one_folder(source, domain, part, roles)
    except TceemError:  # it may be a folder of domains
        if domain or not any(entry.is_dir() for entry in Path(str(source)).glob("*/*")):
            raise
        data = None
    data = data or _all_as(domain, source, roles)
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


def _rows(source: Path | DataFrame, roles: ColumnRoles, labels: Series | None = None) -> Labelled:
    """A manifest or a table."""
    sheet, given = open_rows(source, roles), None if labels is None else Column.of(labels)
    inputs: Inputs
    if (header := image_column(sheet, roles)) is not None:
        entries, found = labelled_entries(sheet, header, roles, given)
        inputs, taken = (
            ImageList(entries),
            ", ".join(filter(None, [f"images {header!r}", str(found)])),
        )
    else:
        inputs, found = read_table(sheet, roles, given)
        taken = str(found)
    if labels is None and not sheet.is_text:
        labels = sheet.frame.iloc[:, sheet.headers.index(found.headers["label"])]
    data = replace(Labelled.of(inputs, found.cells), weights=found.weights, roles=taken)
    return data if labels is None else _with_label_type(data, labels)


def _pair(inputs: Data, labels: Labels, roles: ColumnRoles) -> Labelled:
    import pandas as pd

    if isinstance(labels, str) or isinstance(inputs, str | PathLike):
        raise TceemError(
            "Labels go with a DataFrame, an array or a list of images, one for each input. To name "
            "the column that holds them, use label=."
        )
    rows: Inputs
    if is_frame(inputs):
        shape = inputs.shape
    elif (entries := given_images(inputs)) and getattr(inputs, "dtype", None) != np.uint8:
        rows, shape = ImageList(entries), (len(entries), -1)
    else:
        images = ImageList(entries) if entries else None
        rows = ArrayRows(as_tensor(inputs).detach().cpu(), images)  # type: ignore[arg-type]
        shape = tuple(rows.tensor.shape)
    labels = labels.detach().cpu().numpy() if isinstance(labels, Tensor) else labels
    if len(shape) < 2 or not shape[0] or np.shape(labels) != shape[:1]:
        raise TceemError(
            f"The inputs have the shape {shape} and the labels {np.shape(labels)}. Give n inputs "
            "as (n, ...), and one class for each as (n,)."
        )
    series = pd.Series(labels)
    if is_frame(inputs):
        return _rows(inputs, roles, series)
    roles.require_none("an array or a list")
    require_classes(column := Column.of(series), "The data")
    data = Labelled.of(rows, {"label": role_cells("label", column, rows.place)})
    return _with_label_type(data, series)


def _with_label_type(data: Labelled, labels: Series) -> Labelled:
    return replace(data, label_type=hidden_type(labels, data.classes))


def _one_folder(path: Origin, domain: str | None, part: str, roles: ColumnRoles) -> Labelled | None:
    """A folder that is named after `part`, as in zoo/train, belongs to the domain above it."""
    if not isinstance(path, Path) or not _is_image_folder(path):
        return None
    roles.require_none("a folder of images")
    folder = path.resolve()
    is_part = split_name(folder.name) == part and not folder.name[-1].isdigit()
    name = folder.parent.name if is_part else folder.name
    entries = folder_domain(path, domain or name)
    if not domain and repeated_folders(entries):
        raise TceemError(
            f"{path} looks like domain/class/image. Learn each domain's folder in turn; or, if "
            "its folders really are the classes, give --domain NAME."
        )
    return Labelled.of_images(entries)


def _all_as(domain: str | None, source: Origin, roles: ColumnRoles) -> Labelled:
    if domain and roles.domain_column:
        raise TceemError("Give --domain or --domain-column, but not both.")
    return _named(read_domains(source, roles), domain)


def _named(data: Labelled, name: str | None) -> Labelled:
    return (
        replace(data, domain=np.broadcast_to(np.array(clean_name(name), object), len(data)))
        if name
        else data
    )
