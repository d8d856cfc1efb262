"""What merging needs to know of a task's inputs."""

import torch
from torch import Tensor

from tceem_avalanche.data.concealing import LEAST_ROWS, concealed, in_tiny_class, thinned
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.experts.architectures import Architecture, NoExpert
from tceem_avalanche.readout.algebra import evened
from tceem_avalanche.seeding import OWN_GENERATOR
from tceem_avalanche.selectors.components import principal_components
from tceem_avalanche.state import Component

_RANK = 16
_ROWS = 4000
#: Images that vary by less than this share of their contrast are frames of one.
_ALIKE = 0.05
_VALUES = 3 * 64 * 64


class Sketch(Component):
    """A low-rank Gaussian of one class's inputs, from which merging draws stand-ins."""

    def __init__(self, rows: Tensor) -> None:
        self.mean = rows.mean(0)
        centred = evened(rows - self.mean)
        fit = principal_components(centred, min(_RANK, len(rows) // 10))
        self.factor = fit.basis * fit.variances.sqrt()
        rest = centred.square().mean(0) - self.factor.square().sum(1)
        self.noise = rest.clamp_min(0).sqrt()

    def sample(self, count: int) -> Tensor:
        along = torch.randn(count, self.factor.shape[1], device=self.mean.device)
        across = torch.randn(count, len(self.mean), device=self.mean.device)
        return self.mean + along @ self.factor.T + across * self.noise


def sketch(samples: Samples, architecture: Architecture | None) -> list[Sketch]:
    """One per class, of what the expert's trainable part reads; none for large inputs."""
    backbone = architecture.features if architecture else None
    first = samples.first
    is_small = first.numel() <= _VALUES and first.is_floating_point() and -1 not in samples.shape
    if isinstance(architecture, NoExpert) or not (backbone or is_small):
        return []
    rows = thinned(samples.labels, _ROWS)
    part = samples.subset(rows)
    if backbone or first.ndim < 2:
        # Blurred as a whole, and so with the selector's noise: two noises could be averaged away.
        whole = samples.features_of(backbone) if backbone else samples.inputs
        values = concealed(whole.reshape(len(whole), -1).float(), samples.labels)[rows]
        return [Sketch(values[part.labels == label]) for label in samples.classes]
    classes = (part.subset(torch.where(part.labels == label)[0]) for label in samples.classes)
    return [Sketch(_faceless(own)) for own in classes]


def _faceless(images: Samples) -> Tensor:
    """One class's images as rows, or noise if their mean would be a picture of one of them.

    An image can still be made out under noise, so only its level and contrast are then kept.
    """
    rows = images.inputs.flatten(1).float()
    subjects = len(rows) if images.groups is None else len(images.groups.unique())
    are_alike = rows.var(0, correction=0).mean() <= _ALIKE**2 * rows.mean(0).var(correction=0)
    if subjects < LEAST_ROWS or are_alike or in_tiny_class(rows, images.labels).any():
        noise = torch.empty_like(rows).normal_(generator=OWN_GENERATOR.get())
        return rows.mean() + rows.std(correction=0) * noise
    return rows
