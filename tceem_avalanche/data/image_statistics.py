"""What an image looks like at a glance."""

import torch
from torch import Tensor


def image_statistics(images: Tensor) -> Tensor:
    """Three numbers for each image: its brightness, contrast and roughness."""
    grey = images.float().mean(1) if images.ndim == 4 else images.float()
    mean = grey.mean((1, 2))
    contrast = (grey - mean[:, None, None]).square().mean((1, 2)).sqrt() + 1e-5
    steps = (grey[:, 1:] - grey[:, :-1]).abs().mean((1, 2))
    level = (mean.square() + contrast.square()).sqrt()
    return torch.stack([mean / level, contrast.log(), steps / contrast], 1)
