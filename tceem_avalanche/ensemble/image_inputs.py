"""How images become the inputs of a trained ensemble."""

import os
from typing import TYPE_CHECKING, Any

from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset

from tceem_avalanche.data.images import UNREADABLE, ImageFormat, why_unreadable
from tceem_avalanche.errors import TceemError

if TYPE_CHECKING:
    from tceem_avalanche.ensemble.model import ExpertEnsemble


def image_format(ensemble: "ExpertEnsemble") -> ImageFormat:
    shape = ensemble.input_shape
    if len(shape) != 3 or shape[0] not in (1, 3):
        raise TceemError(
            f"This model takes inputs of the shape {shape}, not images. Give it tensors, in Python."
        )
    if not ensemble.preprocessing:
        raise TceemError(
            "This model was trained in Python, and does not say how image files become its "
            'inputs. Set ensemble.preprocessing = {"mean": 0, "std": 1} and save it again.'
        )
    return ImageFormat(*shape, **ensemble.preprocessing)


def given_images(inputs: Any) -> list[Any]:
    """`inputs` as a list if they are one image or several; else nothing."""
    items = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    items = [item.read() if hasattr(item, "read") else item for item in items]
    kinds = str | os.PathLike | bytes | Image.Image
    return items if all(isinstance(item, kinds) for item in items) else []


class GivenImages(Dataset[Tensor]):
    """A caller's images, decoded a batch at a time."""

    def __init__(self, images: list[Any], shape: ImageFormat) -> None:
        self.images, self.shape = images, shape

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> Tensor:
        image = self.images[index]
        try:
            return self.shape.decode(image)
        except UNREADABLE as error:
            name = image if isinstance(image, str | os.PathLike) else f"image {index}"
            raise TceemError(
                f"Cannot read {name} ({why_unreadable(error)}). Leave it out."
            ) from None
