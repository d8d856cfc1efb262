"""Two classifiers that are fitted on draws."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.optim.adamw import adamw

from tceem_avalanche.readout.algebra import squared_gaps
from tceem_avalanche.state import Component

SHARPNESS = 0.6
BATCH, STEPS, HIDDEN = 128, 200, 256
_RATE = 0.005
_ADAMW: dict[str, Any] = {"weight_decay": 0.5, "eps": 1e-4, "beta1": 0.9, "beta2": 0.999}
_ADAMW |= {"fused": True, "amsgrad": False, "maximize": False}


class KernelRidge(Component):
    """Ridge regression on one-hot labels with a Gaussian kernel. It is steady on few samples."""

    def __init__(
        self, rows: Tensor, labels: Tensor, classes: int, spread: Tensor, error: float
    ) -> None:
        # Distances are measured halfway between plain and whitened by the `spread` of a class.
        variances, axes = torch.linalg.eigh(spread)
        variances = variances.clamp_min(0) + 0.03 * variances.mean() + 1e-4
        metric = (axes * variances**-0.25) @ axes.T
        self.metric = metric / _spread_of(rows @ metric)
        self.rows = rows @ self.metric
        system = self._kernel(self.rows)
        system.diagonal().add_((5e-5 + 4e-3 * error) * len(rows))
        # With few copies: among many classes, these matrices are the peak of memory.
        system = torch.linalg.cholesky(system)
        targets = (
            rows.new_zeros(len(rows), classes).scatter_(1, labels[:, None], 1).sub_(1 / classes)
        )
        half = torch.linalg.solve_triangular(system, targets, upper=False)
        self.weights = torch.linalg.solve_triangular(system.T, half, upper=True, out=targets)

    def __call__(self, rows: Tensor) -> Tensor:
        return self._kernel(rows @ self.metric) @ self.weights

    def _kernel(self, rows: Tensor) -> Tensor:
        # Far tails would be denormal numbers, which slow many processors down.
        return squared_gaps(rows, self.rows).mul_(-SHARPNESS).clamp_min_(-15).exp_()


class Network(Component):
    """A perceptron with one hidden layer. It carries a class on beyond the data, along rays."""

    def __init__(
        self, rows: Tensor, labels: Tensor, classes: int, generator: torch.Generator
    ) -> None:
        width = rows.shape[1]
        self.centre, self.gain = rows.mean(0), width**0.5 / _spread_of(rows)
        first = torch.randn(width + 1, HIDDEN, generator=generator) / (3 * width) ** 0.5
        self.layers = [first[1:].clone(), first[0].clone()]
        self.layers += [torch.zeros(HIDDEN, classes), torch.zeros(classes)]
        trained = [layer.requires_grad_() for layer in self.layers]
        # Not the class AdamW, whose first use takes a second to import torch's compiler.
        moments = [list(map(torch.zeros_like, trained)) for _ in range(2)]
        steps = [torch.zeros(()) for _ in trained]
        batches = torch.randint(len(rows), (STEPS, BATCH), generator=generator)
        for step, batch in enumerate(batches):
            with torch.enable_grad():
                loss = F.cross_entropy(self(rows.index_select(0, batch)), labels[batch])
            changes = list(torch.autograd.grad(loss, trained))
            rate = _RATE * min((step + 1) / 10, 1 - step / STEPS)
            adamw(trained, changes, moments[0], moments[1], [], steps, lr=rate, **_ADAMW)
        self.layers = [layer.detach() for layer in trained]

    def __call__(self, rows: Tensor) -> Tensor:
        first, bias, second, last = self.layers
        # Smooth, or training would blow up the rounding that a change of units brings.
        hidden = F.gelu(torch.addmm(bias, self.gain * (rows - self.centre), first))
        return torch.addmm(last, hidden, second)


def _spread_of(rows: Tensor) -> float:
    """The root mean squared distance of the rows from their mean."""
    return float((rows - rows.mean(0)).norm()) / len(rows) ** 0.5 + 1e-3
