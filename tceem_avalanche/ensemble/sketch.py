"""What merging needs to know of a task's inputs."""

import torch
from torch import Tensor

from tceem_avalanche.data.concealing import concealed, in_tiny_class
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.experts.architectures import Architecture, NoExpert
from tceem_avalanche.selectors.components import principal_components
from tceem_avalanche.state import Component

_RANK = 16
_ROWS = 1000
_VALUES = 3 * 64 * 64


class Sketch(Component):
    """A low-rank Gaussian of one class's inputs, from which merging draws stand-ins."""

    def __init__(self, rows: Tensor) -> None:
        fit = principal_components(rows, min(_RANK, len(rows) // 10))
        # A component that one odd row makes up would be a picture of that row.
        shares = ((rows - fit.mean) @ fit.basis).square() / (len(rows) * fit.variances + 1e-30)
        if (odd := (shares > 0.5).any(1)).any() and not odd.all():
            rows = rows[~odd]
            fit = principal_components(rows, min(_RANK, len(rows) // 10))
        self.mean, self.factor = fit.mean, fit.basis * fit.variances.sqrt()
        rest = rows.var(0, correction=0) - self.factor.square().sum(1)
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
    picked = [torch.where(samples.labels == label)[0] for label in samples.classes]
    most = min(_ROWS, max(100, 10 * _ROWS // len(picked)))
    part = samples.subset(torch.cat([rows[torch.randperm(len(rows))[:most]] for rows in picked]))
    values = (part.features_of(backbone) if backbone else part.inputs).flatten(1).float()
    if backbone or first.ndim < 2:
        values = concealed(values, part.labels)
    elif (tiny := in_tiny_class(values, part.labels)).any():
        # An image can still be made out under noise, so only its level and contrast are kept.
        own = values[tiny]
        values = values.index_put((tiny,), own.mean() + own.std() * torch.randn_like(own))
    return [Sketch(values[part.labels == label]) for label in samples.classes]
