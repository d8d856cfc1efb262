"""The inputs of a prediction, read a batch at a time."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tceem_avalanche.data.samples import BATCH_VALUES
from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.arrays import as_columns, as_tensor
from tceem_avalanche.formats.images.decoding import UnreadableError
from tceem_avalanche.formats.images.folders import image_files
from tceem_avalanche.formats.images.image_format import ImageFormat, decode_all, one_ahead
from tceem_avalanche.formats.images.manifest import is_headerless_row, names_paths, read_manifest
from tceem_avalanche.formats.input_format import Format, required
from tceem_avalanche.formats.records import IMAGE_ENDING, Record
from tceem_avalanche.formats.roles import names_identifier
from tceem_avalanche.formats.sheets import find_header
from tceem_avalanche.formats.tables.table_files import Columns, is_frame, is_parquet
from tceem_avalanche.formats.tables.table_format import TableFormat


class Batch(NamedTuple):
    #: For each input, the cells that name it.
    names: list[list[Any]]
    #: The inputs that have no error.
    tensor: Tensor
    #: For each input, why it cannot be read, or nothing.
    errors: list[str]


class Unlabelled(NamedTuple):
    #: The headers of the cells that name an input.
    columns: list[str]
    #: The files that are read, beyond those that were given.
    files: list[Path]
    batches: Iterator[Batch]
    batch_count: int | None = None


def unlabelled_batches(sources: Sequence[Any], shape: Format) -> Unlabelled:
    """`sources` are paths; or one DataFrame, array or tensor."""
    size = min(2048, max(1, BATCH_VALUES // abs(math.prod(shape.shape))))
    if isinstance(shape, TableFormat) or is_frame(sources[0]):
        return _tables(sources, required(TableFormat, shape), size)
    if not isinstance(sources[0], Path):
        inputs = as_tensor(sources[0])
        parts = zip(inputs.split(size), torch.arange(1, len(inputs) + 1).split(size), strict=True)
        return Unlabelled(
            ["row"], [], (Batch(r[:, None].tolist(), x, [""] * len(x)) for x, r in parts)
        )
    shape = required(ImageFormat, shape)
    records = [record for path in sources for record in _records(path)]
    starts = range(0, len(records), size)
    batches = one_ahead(lambda start: _images(records[start : start + size], shape), starts)
    return Unlabelled(["path"], [record.path for record in records], batches, len(starts))


def table_for(source: Any, shape: TableFormat) -> Columns:
    """A file, a DataFrame or an array, as a table that has the columns of `shape`."""
    if isinstance(source, Path) and (source.is_dir() or IMAGE_ENDING.search(source.name)):
        required(ImageFormat, shape)
    is_named = isinstance(source, Path) or is_frame(source)
    return shape.open(source) if is_named else as_columns(as_tensor(source), shape)


def _tables(sources: Sequence[Any], shape: TableFormat, size: int) -> Unlabelled:
    """A row is named by its number from 1, its file if there are several, and its identifiers."""
    tables = [table_for(source, shape) for source in sources]
    inputs = shape.headers_in(tables[0]).values()
    ids = [h for h in tables[0].by_name if names_identifier(h) and h not in inputs]
    ids = [header for header in ids if all(header in table.by_name for table in tables)]

    def batch(position: int, start: int) -> Batch:
        table, file = tables[position], [str(sources[position])] if len(tables) > 1 else []
        rows = np.arange(start, min(start + size, len(table.lines)))
        tensor, faults = shape.encode(table, rows)
        errors = [f"It {faults[i]}" if i in faults else "" for i in range(len(rows))]
        cells = [(rows + 1).tolist(), *(table.by_name[header].texts(rows) for header in ids)]
        names = [[*file, *row] for row in zip(*cells, strict=True)]
        return Batch(names, tensor[[not error for error in errors]], errors)

    starts = [(i, s) for i, table in enumerate(tables) for s in range(0, len(table.lines), size)]
    columns = ["path"] * (len(tables) > 1) + ["row", *ids]
    return Unlabelled(columns, [], starmap(batch, starts), len(starts))


def _records(path: Path) -> list[Record]:
    if path.is_dir():
        if not (records := list(map(Record, image_files(path)))):
            raise TceemError(f"There are no images in {path}. Check the path.")
        return records
    if not is_parquet(path) and not re.search(r"\.(csv|tsv|txt)(\.gz)?$", path.name.lower()):
        return [Record(path)]
    if (
        is_parquet(path)
        or find_header(path, lambda c: names_paths(c) or is_headerless_row(c)) is None
    ):
        raise TceemError(
            f"This model takes images, but {path} has no column 'path'. List the images in a CSV "
            "file under that header."
        )
    return read_manifest(path, labelled=False)


def _images(records: list[Record], shape: ImageFormat) -> Batch:
    def read(record: Record) -> Tensor | str:
        try:
            return shape.read(record)
        except UnreadableError as error:
            return str(error)

    images = list(decode_all(read, records))
    readable = [image for image in images if isinstance(image, Tensor)]
    return Batch(
        [[str(record.path)] for record in records],
        torch.stack(readable) if readable else torch.empty(0, *shape.shape),
        [image if isinstance(image, str) else "" for image in images],
    )
