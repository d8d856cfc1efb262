"""How what a caller passes becomes the inputs of a trained model."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import torch
from torch import Tensor

from tceem_avalanche.data.samples import Samples, require_finite
from tceem_avalanche.data.source import Source
from tceem_avalanche.ensemble.tables import completed
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.arrays import as_tensor, in_colour
from tceem_avalanche.formats.images.image_format import ImageFiles, ImageFormat
from tceem_avalanche.formats.input_format import input_format, is_table, required
from tceem_avalanche.formats.tables.table_format import TableFormat
from tceem_avalanche.formats.unlabelled import images_in, table_for

if TYPE_CHECKING:
    from numpy import ndarray
    from pandas import DataFrame
    from PIL.Image import Image

type OneImage = str | os.PathLike[str] | bytes | BinaryIO | Image | ndarray
#: What a model can classify: a batch, a table or its path, or images.
type Inputs = Tensor | Samples | DataFrame | OneImage | Sequence[OneImage]


def as_samples(records: TaskSet, inputs: Any, device: torch.device) -> Samples:
    """`inputs`, checked against what the model was trained on."""
    records.require_trained()
    shape = input_format(records.input_shape, records.preprocessing)
    if isinstance(shape, TableFormat):
        inputs = _encoded(inputs, shape)
    elif images := images_in(inputs, shape):
        inputs = Samples(ImageFiles(images, [], required(ImageFormat, shape)), device=device)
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
    return completed(records, inputs)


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
