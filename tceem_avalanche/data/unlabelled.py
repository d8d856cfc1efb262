"""The inputs of a prediction, read a batch at a time."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from tceem_avalanche.data.decoding import UnreadableError
from tceem_avalanche.data.folders import image_files
from tceem_avalanche.data.formats import Format
from tceem_avalanche.data.images import ImageFormat, decode_all
from tceem_avalanche.data.manifest import read_manifest
from tceem_avalanche.data.records import Record
from tceem_avalanche.data.samples import BATCH_VALUES
from tceem_avalanche.errors import TceemError


class Batch(NamedTuple):
    #: For each input, the cells that name it.
    names: list[list[str]]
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


def unlabelled_batches(paths: Sequence[Path], shape: Format) -> Unlabelled:
    records = [record for path in paths for record in _records(path)]
    size = min(2048, max(1, BATCH_VALUES // math.prod(shape.shape)))
    starts = range(0, len(records), size)
    batches = (_images(records[start : start + size], shape) for start in starts)
    return Unlabelled(["path"], [record.path for record in records], batches, len(starts))


def _records(path: Path) -> list[Record]:
    if path.is_dir():
        if not (records := list(map(Record, image_files(path)))):
            raise TceemError(f"There are no images in {path}. Check the path.")
        return records
    is_manifest = path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv", ".txt"))
    return read_manifest(path, labelled=False) if is_manifest else [Record(path)]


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
