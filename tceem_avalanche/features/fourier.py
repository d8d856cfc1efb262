import torch
from torch import Tensor

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.features.base import Features, as_features, require_fixed
from tceem_avalanche.features.lifted import random_projection
from tceem_avalanche.options import Count, Positive

_ROWS = 2000


class Fourier(Features):
    """Random Fourier features of other features, on which `ridge` acts as a Gaussian kernel.

    The kernel's width is the spread of the first task's features, divided by `frequency`.
    """

    needs = ("the first task's spread",)
    task_local = False

    def __init__(
        self, base: str | Features = "auto", size: Count = 8192, frequency: Positive = 0.75
    ) -> None:
        self.base = as_features(base)
        require_fixed(self.base, "fourier")
        self.size, self.frequency = size, frequency

    def prepare(self, samples: Samples) -> Features:
        super().prepare(samples)
        assert self.base is not None
        some = samples.subset(torch.randperm(len(samples))[:_ROWS])
        spread = some.features_of(self.base).var(0, correction=0).sum().sqrt()
        self.scale = self.frequency / (float(spread) or 1.0)
        return self

    def __call__(self, inputs: Tensor) -> Tensor:
        # Phases spread evenly serve as well as random ones, as the directions are random.
        phases = torch.linspace(0, torch.pi, self.size, device=inputs.device)
        angles = random_projection(inputs * self.scale, self.size).add_(phases)
        return angles.cos_().mul_((2 / self.size) ** 0.5)
