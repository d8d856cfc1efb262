from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tceem_avalanche.devices import product
from tceem_avalanche.features.base import Features, as_features
from tceem_avalanche.options import Count


class Lifted(Features):
    """A fixed random projection and ReLU of other features, each centred on its own mean."""

    def __init__(self, base: str | Features = "auto", size: Count = 4096) -> None:
        self.base = as_features(base)
        self.size = size

    def __call__(self, inputs: Tensor) -> Tensor:
        centred = F.normalize(inputs - inputs.mean(1, keepdim=True))
        return random_projection(centred, self.size).relu_().mul_((2 / self.size) ** 0.5)


def random_projection(features: Tensor, size: int) -> Tensor:
    """A standard Gaussian projection that is the same in every process."""
    return product(features, _projection(features.shape[1], size, features.device))


@lru_cache(maxsize=4)
def _projection(inputs: int, outputs: int, device: torch.device) -> Tensor:
    # NumPy guarantees this generator's numbers across versions, which saved models rely on.
    weights = np.random.RandomState(0).standard_normal((inputs, outputs))
    return torch.tensor(weights, dtype=torch.float32, device=device)
