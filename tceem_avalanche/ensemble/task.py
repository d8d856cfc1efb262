"""What the ensemble records about a task, beside its expert and its part of the selector."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.ensemble.calibration import Calibration
from tceem_avalanche.experts.architectures import Architecture, NoExpert
from tceem_avalanche.selectors.components import principal_components
from tceem_avalanche.state import Component

_SKETCH_RANK = 16
_SKETCH_ROWS = 1000
_SKETCH_VALUES = 3 * 64 * 64


class Sketch(Component):
    """A low-rank Gaussian of one class's inputs, from which merging draws stand-ins."""

    def __init__(self, rows: Tensor) -> None:
        fit = principal_components(rows, min(_SKETCH_RANK, len(rows) // 2))
        self.mean, self.factor = fit.mean, fit.basis * fit.variances.sqrt()
        rest = rows.var(0, correction=0) - self.factor.square().sum(1)
        self.noise = rest.clamp_min(0).sqrt()

    def sample(self, count: int) -> Tensor:
        along = torch.randn(count, self.factor.shape[1], device=self.mean.device)
        across = torch.randn(count, len(self.mean), device=self.mean.device)
        return self.mean + along @ self.factor.T + across * self.noise


@dataclass(eq=False)
class Task(Component):
    name: str
    #: The ensemble's class number for each output of the expert.
    classes: Tensor
    #: The classes of the training samples, ascending: the columns of the selector's class scores.
    seen: Tensor
    size: int
    calibration: Calibration
    #: How to build the expert again; None for the caller's own class.
    architecture: Architecture | None
    outputs: int
    sketches: list[Sketch]
    #: Other names that this task answers for: those merged into it.
    merged: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.width = int(self.classes.max()) + 1


def sketch(samples: Samples, architecture: Architecture | None) -> list[Sketch]:
    """One per class, of what the expert's trainable part reads; none for large inputs."""
    backbone = architecture.features if architecture else None
    first = samples.first
    is_small = first.numel() <= _SKETCH_VALUES and first.is_floating_point()
    if isinstance(architecture, NoExpert) or not (backbone or is_small):
        return []
    sketches = []
    for label in samples.classes:
        (rows,) = torch.where(samples.labels == label)
        part = samples.subset(rows[torch.randperm(len(rows))[:_SKETCH_ROWS]])
        values = part.features_of(backbone) if backbone else part.inputs
        sketches.append(Sketch(values.flatten(1).float()))
    return sketches
