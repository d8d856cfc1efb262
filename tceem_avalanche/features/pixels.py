from torch import Tensor

from tceem_avalanche.features.base import Features


class Pixels(Features):
    """The input itself, flattened."""

    def __call__(self, inputs: Tensor) -> Tensor:
        return inputs.flatten(1) if inputs.ndim > 1 else inputs[:, None]
