"""Fixed oriented filters for small images, after the scattering transform."""

import math
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from tceem_avalanche.devices import product
from tceem_avalanche.features.base import Features, as_images

_SIDE = 28
_TONE_WEIGHT = 0.2
_SECOND_ORDER_WEIGHT = 2.0


class Oriented(Features):
    """Edge energy at 12 signed orientations on a 5x5 grid, with the image's overall tone.

    Six odd Gabor filters are rectified with both signs, pooled, compressed by a fourth root and
    normalised. Nothing is learned.
    """

    batch_size = 64  # the filter responses then stay in the processor's cache

    def __call__(self, inputs: Tensor) -> Tensor:
        images = as_images(inputs, "oriented")
        responses = F.conv2d(_framed(images.mean(1, keepdim=True)), _constants(images.device).edges)
        edges = responses.relu_().permute(0, 2, 3, 1)
        return torch.cat([self._describe(edges), _tone(images)], 1)

    def _describe(self, edges: Tensor) -> Tensor:
        return _compressed(_pooled(edges, _constants(edges.device).grid))


class SecondOrder(Oriented):
    """The oriented features, and how each edge map itself varies: 1,068 numbers and the tone.

    The second order is the modulus of four complex Gabor filters over the edge maps at half
    resolution, pooled on a 4x4 grid.
    """

    def _describe(self, edges: Tensor) -> Tensor:
        constants = _constants(edges.device)
        responses = product(_pooled(edges, constants.halve), constants.second)
        power = responses.square_().unflatten(2, (2, 4, -1))
        second = _compressed((power[:, :, 0] + power[:, :, 1]).sqrt_() @ constants.pool)
        both = torch.cat([super()._describe(edges), _SECOND_ORDER_WEIGHT * second], 1)
        return both / math.hypot(1, _SECOND_ORDER_WEIGHT)


def _framed(grey: Tensor) -> Tensor:
    """The image at 34 px, so that the 7x7 filters give 28 px maps. MNIST is padded, not scaled."""
    if grey.shape[-2:] not in ((28, 28), (32, 32)):
        shrinks = max(grey.shape[-2:]) > 32
        grey = F.interpolate(grey, (32, 32), mode="bilinear", antialias=shrinks)
    margin = (_SIDE + 6 - grey.shape[-1]) // 2
    # The filters ignore an offset; removing it keeps rounding noise out of flat regions.
    return F.pad(grey - grey[:, :, :1, :1], (margin,) * 4, mode="replicate")


def _pooled(maps: Tensor, window: Tensor) -> Tensor:
    """From (n, side, side, maps) to (n, maps, cells). With the maps last it runs twice as fast."""
    rows = (window.T @ maps.flatten(2)).unflatten(2, maps.shape[2:])
    return (window.T @ rows).permute(0, 3, 2, 1).flatten(2)


def _compressed(energy: Tensor) -> Tensor:
    """The fourth root, at unit length."""
    energy = energy.flatten(1)
    # The floor keeps the root from blowing up rounding noise where there are no edges.
    root = (energy + 1e-3 * energy.mean(1, keepdim=True)).sqrt_()
    return (root / root.sum(1, keepdim=True).clamp_min(1e-24)).sqrt_()


def _tone(images: Tensor) -> Tensor:
    """Colour and gain, to which the filters are blind but in which sensors differ."""
    level = images.square().mean((1, 2, 3)).sqrt()[:, None] + 1e-6
    return _TONE_WEIGHT * torch.cat([images.mean((2, 3)) / level, level.log()], 1)


class _Constants(NamedTuple):
    edges: Tensor
    grid: Tensor
    halve: Tensor
    second: Tensor
    pool: Tensor


@cache
def _constants(device: torch.device) -> _Constants:
    with torch.inference_mode(False), torch.autocast("cpu", enabled=False):
        first = _gabors(6, wavelength=4.0, width=1.3).imag[:, None]
        second = _gabors(4, wavelength=3.5, width=1.4)
        # The second convolution as a matrix, which runs several times as fast on maps this small.
        impulses = torch.eye(14 * 14).view(-1, 1, 14, 14)
        kernels = torch.cat([second.real, second.imag])[:, None]
        matrix = F.conv2d(impulses, kernels, stride=2, padding=3).flatten(1)
        window = _window(7, 4, 0.55)
        grid, halve = _window(_SIDE, 5, 0.6), _window(_SIDE, 14, 0.4)
        signed = torch.cat([first, -first]).to(device, memory_format=torch.channels_last)
        matrices = grid, halve, matrix, torch.kron(window, window)
        return _Constants(signed, *(matrix.to(device) for matrix in matrices))


def _gabors(count: int, wavelength: float, width: float) -> Tensor:
    """Complex zero-mean 7x7 Gabor filters at `count` orientations."""
    y, x = torch.meshgrid(torch.arange(-3.0, 4), torch.arange(-3.0, 4), indexing="ij")
    angles = torch.arange(count)[:, None, None] * math.pi / count
    envelope = torch.exp(-(x**2 + y**2) / (2 * width**2))
    envelope /= envelope.sum()
    waves = envelope * torch.exp(2j * math.pi * (x * angles.cos() + y * angles.sin()) / wavelength)
    return waves - envelope * waves.sum((1, 2), keepdim=True)


def _window(size: int, cells: int, width: float) -> Tensor:
    """Gaussian pooling of `size` positions into `cells`, as a matrix (size, cells)."""
    step = size / cells
    offsets = torch.arange(size)[:, None] + 0.5 - (torch.arange(cells) + 0.5) * step
    weights = torch.exp(-((offsets / (width * step)) ** 2) / 2)
    # Far tails would be denormal numbers, which slow many processors down.
    weights = weights * (weights > 1e-6)
    return weights / weights.sum(0)
