"""How what a caller passes becomes the inputs of a trained model."""

import os
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from tceem_avalanche.data.decoding import UnreadableError
from tceem_avalanche.data.formats import input_format
from tceem_avalanche.data.images import ImageFormat
from tceem_avalanche.data.samples import LazyInputs, Samples, require_finite
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.errors import TceemError


def as_samples(records: TaskSet, inputs: Any, device: torch.device) -> Samples:
    """`inputs`, checked against what the model was trained on."""
    records.require_trained()
    if images := given_images(inputs):
        inputs = Samples(GivenImages(images, image_format(records)), device=device)
    if len(inputs) == 0:
        raise TceemError("There are no inputs to classify.")
    if not isinstance(inputs, Samples):
        inputs, trained = torch.as_tensor(inputs), getattr(torch, records.input_dtype)
        if inputs.is_floating_point() and trained.is_floating_point:
            inputs = inputs.to(trained)
        if records.input_shape[:1] == (3,) and inputs.shape[1:] == (1, *records.input_shape[1:]):
            inputs = inputs.expand(-1, *records.input_shape)  # grey images for a colour model
        inputs = Samples(require_finite(inputs), device=device)
    records.require_like_earlier(inputs)
    return inputs


def image_format(ensemble: Any) -> ImageFormat:
    return input_format(ensemble.input_shape, ensemble.preprocessing)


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
