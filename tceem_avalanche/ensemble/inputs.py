"""How what a caller passes becomes the inputs of a trained model."""

import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from tceem_avalanche.data.samples import LazyInputs, Samples, require_finite
from tceem_avalanche.data.source import Source
from tceem_avalanche.ensemble.missing import completed
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.arrays import as_tensor, in_colour
from tceem_avalanche.formats.images.decoding import UnreadableError
from tceem_avalanche.formats.images.image_format import ImageFormat
from tceem_avalanche.formats.input_format import input_format, is_table, required
from tceem_avalanche.formats.tables.table_files import is_frame
from tceem_avalanche.formats.tables.table_format import TableFormat
from tceem_avalanche.formats.unlabelled import table_for


def as_samples(records: TaskSet, inputs: Any, device: torch.device) -> Samples:
    """`inputs`, checked against what the model was trained on."""
    records.require_trained()
    shape = input_format(records.input_shape, records.preprocessing)
    if isinstance(shape, TableFormat) or is_frame(inputs):
        inputs = _encoded(inputs, required(TableFormat, shape))
    elif images := given_images(inputs):
        inputs = Samples(GivenImages(images, required(ImageFormat, shape)), device=device)
    if len(inputs) == 0:
        raise TceemError("There are no inputs to classify.")
    if not isinstance(inputs, Samples):
        inputs, trained = as_tensor(inputs), getattr(torch, records.input_dtype)
        if inputs.is_floating_point() and trained.is_floating_point:
            inputs = inputs.to(trained)
        require_finite(
            inputs.nan_to_num(0, math.inf, -math.inf) if is_table(records.preprocessing) else inputs
        )
        inputs = Samples(in_colour(inputs, records.input_shape), device=device)
    records.require_like_earlier(inputs)
    return completed(inputs, records.fillers)


def typed_for(records: TaskSet, source: Source) -> Source:
    """`source`, with an array of floats in the precision that the model was trained on."""
    kind, inputs = getattr(torch, records.input_dtype or "float32"), source.inputs
    if isinstance(inputs, Tensor) and inputs.is_floating_point() and kind.is_floating_point:
        return replace(source, inputs=inputs.to(kind))
    return source


def _encoded(inputs: Any, shape: TableFormat) -> Samples | Tensor:
    """A float32 tensor of the format's width is taken to be encoded, as those of a stream are."""
    is_float32 = isinstance(inputs, Tensor) and inputs.dtype == torch.float32
    if isinstance(inputs, Samples) or (is_float32 and inputs.shape[1:] == shape.shape):
        return inputs
    source = Path(inputs) if isinstance(inputs, str | os.PathLike) else inputs
    return shape.tensor(table_for(source, shape))


def given_images(inputs: Any) -> list[Any]:
    """`inputs` as a list if they are one image or several; else nothing."""
    items = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    items = [item.read() if hasattr(item, "read") else item for item in items]
    kinds = str | os.PathLike | bytes | Image.Image
    return items if all(isinstance(item, kinds) for item in items) else []


class GivenImages(LazyInputs):
    """A caller's images, decoded a batch at a time."""

    def __init__(self, images: list[Any], shape: ImageFormat) -> None:
        self.images, self.shape = images, shape

    def __len__(self) -> int:
        return len(self.images)

    def read(self, rows: list[int]) -> Tensor:
        return torch.stack(list(map(self._decoded, rows)))

    def _decoded(self, index: int) -> Tensor:
        image = self.images[index]
        try:
            return self.shape.decode(image)
        except UnreadableError as error:
            name = image if isinstance(image, str | os.PathLike) else f"image {index}"
            raise TceemError(f"Cannot read {name} ({error}). Leave it out.") from None
