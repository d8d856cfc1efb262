"""The untrained backbone that is tuned on small images."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tceem_avalanche.errors import TceemError


class _Energy(nn.Module):
    """The root of the mean magnitude on a 4x4 grid, which is nearer Gaussian than a ReLU's mean."""

    def forward(self, maps: Tensor) -> Tensor:
        return (F.adaptive_avg_pool2d(maps.abs(), 4) + 1e-4).sqrt()


def small_cnn(shape: tuple[int, ...]) -> nn.Module:
    if len(shape) != 3:
        raise TceemError(f"The cnn backbone needs images (channels, height, width), not {shape}.")
    first = nn.Conv2d(shape[0], 32, 5, stride=2, padding=2, bias=False)
    second = nn.Conv2d(32, 64, 3, padding=1, bias=False)
    with torch.no_grad():  # filters with zero mean respond to shape, not to brightness
        for layer in first, second:
            layer.weight -= layer.weight.mean((1, 2, 3), keepdim=True)
    return nn.Sequential(first, nn.ReLU(), nn.AvgPool2d(2, ceil_mode=True), second, _Energy())
