"""Two classifiers in closed form. Each maps rows to logits."""

import torch
from torch import Tensor
from torch.nn import functional as F

from tceem_avalanche import defaults
from tceem_avalanche.readout.algebra import squared_gaps, summed
from tceem_avalanche.state import Component


class KernelRidge(Component):
    """Ridge regression on one-hot labels with a Gaussian kernel. It follows curved borders.

    Parameters
    ----------
    rows, labels : (n, d), and (n,) below `classes`.
    spread : the covariance inside a class. Distances lie halfway between plain and whitened by it.
    """

    def __init__(self, rows: Tensor, labels: Tensor, classes: int, spread: Tensor) -> None:
        variances, axes = torch.linalg.eigh(_floored(spread))
        metric = (axes * variances**-0.25) @ axes.T
        self.metric = (
            metric.contiguous() / _spread_of(rows @ metric) * defaults.KERNEL_SHARPNESS**0.5
        )
        self.rows = rows @ self.metric
        system = self._kernel(self.rows)
        system.diagonal().add_(defaults.KERNEL_PENALTY * len(rows))
        targets = F.one_hot(labels, classes).float().sub_(1 / classes)
        self.weights = torch.cholesky_solve(targets, torch.linalg.cholesky(system)).contiguous()

    def __call__(self, rows: Tensor) -> Tensor:
        return self._kernel(rows @ self.metric) @ self.weights

    def calibrate(self, rows: Tensor, labels: Tensor) -> None:
        """Scale the outputs into the logits that suit these rows best, which must be new to it."""
        outputs, gains = self(rows), defaults.KERNEL_GAIN * torch.linspace(0.05, 1, 39)
        losses = torch.stack([F.cross_entropy(gain * outputs, labels) for gain in gains])
        self.weights *= gains[losses.argmin()]

    def _kernel(self, rows: Tensor) -> Tensor:
        # Far tails would be denormal numbers, which slow many processors down.
        return squared_gaps(rows, self.rows).neg_().clamp_min_(-15).exp_()


class Discriminant(Component):
    """A linear discriminant with several means a class. It carries a class on beyond the data.

    Parameters
    ----------
    means, labels : (k, d), and their classes (k,). Each class up to the highest has a mean.
    covariance : the one that all means share.
    """

    def __init__(self, means: Tensor, labels: Tensor, covariance: Tensor) -> None:
        self.weights = torch.linalg.solve(_floored(covariance), means.T).contiguous()
        # All classes are equally likely, however many means they have.
        self.offsets = -(means.T * self.weights).sum(0) / 2 - labels.bincount()[labels].log()
        self.labels, self.classes = labels, int(labels.max()) + 1

    def __call__(self, rows: Tensor) -> Tensor:
        shares = torch.addmm(self.offsets, rows, self.weights).log_softmax(1).clamp_min(-60).exp()
        return summed(shares, self.labels, self.classes).log()


def _floored(covariance: Tensor) -> Tensor:
    floor = defaults.VARIANCE_FLOOR * covariance.diagonal().mean() + 1e-4
    return covariance + floor * torch.eye(len(covariance))


def _spread_of(rows: Tensor) -> float:
    """The root mean squared distance of the rows from their mean."""
    return float((rows - rows.mean(0)).norm()) / len(rows) ** 0.5 + 1e-3
