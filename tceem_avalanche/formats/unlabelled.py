"""The inputs of a prediction, read a batch at a time."""

import math
import os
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
from tceem_avalanche.formats.images.entry import ImageEntry, given_images, is_content
from tceem_avalanche.formats.images.folders import image_files
from tceem_avalanche.formats.images.image_format import ImageFormat, decode_all, one_ahead
from tceem_avalanche.formats.images.manifest import read_manifest
from tceem_avalanche.formats.input_format import Format, required
from tceem_avalanche.formats.names import IMAGE_ENDING
from tceem_avalanche.formats.roles import names_identifier
from tceem_avalanche.formats.tables.sheet import Columns
from tceem_avalanche.formats.tables.table_files import is_frame, is_parquet, names_sheet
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
    """`sources` are paths; or one DataFrame, array, tensor, image or list of images."""
    size = min(2048, max(1, BATCH_VALUES // abs(math.prod(shape.shape))))
    if isinstance(shape, TableFormat):
        return _tables(sources, shape, size)
    if not (entries := [entry for source in sources for entry in images_in(source, shape)]):
        inputs = as_tensor(sources[0])
        parts = zip(inputs.split(size), torch.arange(1, len(inputs) + 1).split(size), strict=True)
        return Unlabelled(
            ["row"], [], (Batch(r[:, None].tolist(), x, [""] * len(x)) for x, r in parts)
        )
    images, files = required(ImageFormat, shape), [e.path for e in entries if e.content is None]
    are_files = len(files) == len(entries)
    names = list(map(str, files)) if are_files else range(1, len(entries) + 1)

    def batch(start: int) -> Batch:
        return _images(entries[start : start + size], names[start : start + size], images)

    starts = range(0, len(entries), size)
    return Unlabelled(
        ["path" if are_files else "row"], files, one_ahead(batch, starts), len(starts)
    )


def images_in(inputs: object, shape: Format) -> list[ImageEntry]:
    """The images of a folder, a manifest or a list, or one image. Nothing for other inputs.

    Arrays of uint8 are images only for a model of images.
    """
    if is_frame(inputs):
        if not isinstance(shape, ImageFormat):
            required(TableFormat, shape)
        return read_manifest(inputs, labelled=False)
    is_one = isinstance(inputs, str | os.PathLike) or is_content(inputs) or hasattr(inputs, "read")
    entries = given_images([inputs] if is_one else inputs)
    if not isinstance(shape, ImageFormat) and any(
        isinstance(e.content, np.ndarray) for e in entries
    ):
        return []
    return [one for entry in entries for one in _listed(entry)]


def _listed(entry: ImageEntry) -> list[ImageEntry]:
    if entry.content is None and names_sheet(entry.path):
        return read_manifest(entry.path, labelled=False)
    if entry.content is not None or not entry.path.is_dir():
        return [entry]
    if not (entries := list(map(ImageEntry, image_files(entry.path)))):
        raise TceemError(f"There are no images in {entry.path}. Check the path.")
    return entries


def table_for(source: Any, shape: TableFormat) -> Columns:
    """A file, a DataFrame or an array, as a table that has the columns of `shape`."""
    if isinstance(source, Path):
        if (source.is_dir() and not is_parquet(source)) or IMAGE_ENDING.search(source.name):
            required(ImageFormat, shape)
        return shape.open(source)
    return shape.open(source) if is_frame(source) else as_columns(as_tensor(source), shape)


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


def _images(entries: list[ImageEntry], names: Sequence[str | int], shape: ImageFormat) -> Batch:
    def read(entry: ImageEntry) -> Tensor | str:
        try:
            return shape.read(entry)
        except UnreadableError as error:
            return str(error)

    images = list(decode_all(read, entries))
    readable = [image for image in images if isinstance(image, Tensor)]
    return Batch(
        [[name] for name in names],
        torch.stack(readable) if readable else torch.empty(0, *shape.shape),
        [image if isinstance(image, str) else "" for image in images],
    )
