"""Means and covariances, and the distances that they define."""

import numpy as np
import torch
from torch import Tensor

from tceem_avalanche.devices import product
from tceem_avalanche.errors import TceemError
from tceem_avalanche.state import Component

MAX_DIMENSIONS = 16_384


def require_square_fits(features: Tensor) -> None:
    if features.shape[1] > MAX_DIMENSIONS:
        raise TceemError(
            f"This method keeps a square matrix of the features, and {features.shape[1]:,} is "
            f"past the limit of {MAX_DIMENSIONS:,}. Use smaller features, or the subspace selector."
        )


class Moments(Component):
    """The mean and covariance of `features`, together with the rows behind `earlier`.

    They are NumPy arrays, which stay on the CPU: not every device has double precision.
    """

    def __init__(self, features: Tensor, earlier: Moments | None = None) -> None:
        require_square_fits(features)
        mean = features.mean(0)
        centred = features - mean
        self.count = len(features)
        self.mean = mean.cpu().double().numpy()
        self.covariance = (centred.T @ centred).cpu().double().numpy() / self.count
        if earlier is not None:
            self.count += earlier.count
            share, step = earlier.count / self.count, earlier.mean - self.mean
            self.mean = self.mean + share * step
            self.covariance += share * (earlier.covariance - self.covariance)
            self.covariance += share * (1 - share) * np.outer(step, step)


class Gaussian(Component):
    """Squared Mahalanobis distance, with the covariance shrunk toward its mean variance."""

    def __init__(self, moments: Moments, shrinkage: float, device: torch.device) -> None:
        mean, covariance = torch.from_numpy(moments.mean), torch.from_numpy(moments.covariance)
        # A single sample has no spread; a small one relative to its size stands in.
        variance = covariance.diagonal().mean() + 1e-6 * mean.square().mean() + 1e-12
        identity = torch.eye(len(covariance), dtype=covariance.dtype)
        factor = torch.linalg.cholesky(covariance.lerp(variance * identity, shrinkage))
        whitener = torch.linalg.solve_triangular(factor, identity, upper=False).T
        self.mean, self.whitener = (
            part.float().contiguous().to(device) for part in (mean, whitener)
        )

    def __call__(self, features: Tensor) -> Tensor:
        return product(features - self.mean, self.whitener).square().sum(1)


def squared_distances(rows: Tensor, columns: Tensor) -> Tensor:
    """Between each of `rows` and each of `columns`, around a centre that limits cancellation."""
    centre = columns.mean(0)
    rows, columns = rows - centre, columns - centre
    lengths = rows.square().sum(1, keepdim=True) + columns.square().sum(1)
    return product(-2 * rows, columns.T).add_(lengths).clamp_min_(0)
