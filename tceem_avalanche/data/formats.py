"""How files become the inputs of a model."""

from collections.abc import Mapping, Sequence
from typing import Any

from tceem_avalanche.data.images import ImageFormat
from tceem_avalanche.errors import TceemError

Format = ImageFormat


def input_format(shape: Sequence[int], preprocessing: Mapping[str, Any]) -> Format:
    """The format of a model with this `input_shape` and `preprocessing`."""
    if len(shape) != 3 or shape[0] not in (1, 3):
        raise TceemError(
            f"This model takes inputs of the shape {tuple(shape)}, not images. Give it tensors, in "
            "Python."
        )
    if not preprocessing:
        raise TceemError(
            "This model was trained in Python, and does not say how image files become its "
            'inputs. Set ensemble.preprocessing = {"mean": 0, "std": 1} and save it again.'
        )
    return ImageFormat(shape[0], shape[1], shape[2], **preprocessing)
