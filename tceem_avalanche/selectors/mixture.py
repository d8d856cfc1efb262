"""The clusters inside one class, which a single Gaussian blurs."""

import warnings

import torch
from torch import Tensor

from tceem_avalanche.devices import product
from tceem_avalanche.state import Component

COMPONENTS = 40
#: How much more the clustered components count than the others; chosen on validation data.
_WEIGHT = 5.0
#: A cluster's covariance leans on the class's as if this many samples had shown that.
_PRIOR = 32
#: A smaller cluster is dropped: its mean would be little more than a sample.
_LEAST_MEMBERS = 20


class Mixture(Component):
    """Measures a subspace's leading coordinates against the best of several Gaussians.

    The mean log-distance of the class's own samples stays as it was, so classes with a mixture
    and classes without remain on one scale.

    Parameters
    ----------
    along : the samples' leading coordinates, (n, m), each times the root of λ / (λ + σ²).
    distances : their distances under the subspace alone, (n,).
    variances, noise, dimensions : λ, σ² and the number of features.
    """

    def __init__(
        self,
        along: Tensor,
        distances: Tensor,
        variances: Tensor,
        noise: float,
        dimensions: int,
        clusters: int,
    ) -> None:
        self.plain = noise / variances
        width, to_unit = len(variances), variances.rsqrt()
        unit, identity = along * to_unit, torch.eye(width, device=along.device)
        whiteners, shifts, log_volumes = [], [], []
        # Halfway between whitened and raw coordinates gave the best clusters.
        for members in _clusters(unit * (variances / variances[0]) ** 0.25, clusters):
            rows = unit[members]
            centred = rows - rows.mean(0)
            covariance = (centred.T @ centred + _PRIOR * identity) / (len(rows) + _PRIOR)
            factor = torch.linalg.cholesky(covariance + (noise / (variances + noise)).diag())
            whitener = torch.linalg.solve_triangular(factor, identity, upper=False).T
            whitener *= (_WEIGHT * noise) ** 0.5
            whiteners.append(to_unit[:, None] * whitener)
            shifts.append(-rows.mean(0) @ whitener)
            log_volumes.append(2 * factor.diagonal().log().sum())
        self.whiteners, self.shifts = torch.cat(whiteners, 1), torch.cat(shifts)
        exponent = _WEIGHT / (dimensions + (_WEIGHT - 1) * width)
        self.volumes = (exponent * torch.stack(log_volumes)).exp()
        # Repeated samples can lie on their cluster's mean, at no distance at all.
        clustered = self(along, distances).maximum(distances / 100)
        self.volumes *= (distances / clustered).log().mean().exp()

    def __call__(self, along: Tensor, distances: Tensor) -> Tensor:
        """`distances` (n,), with the part that the leading coordinates explain replaced."""
        leading = along[:, : len(self.plain)]
        rest = (distances - leading.square() @ self.plain).clamp_min(0)
        whitened = product(leading, self.whiteners, self.shifts)
        own = whitened.square_().unflatten(1, (len(self.volumes), -1)).sum(2)
        return ((rest[:, None] + own) * self.volumes).amin(1)


def _clusters(rows: Tensor, count: int) -> list[Tensor]:
    """A mask of the rows for each k-means cluster that is large enough."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    # It warns if repeated rows leave a cluster empty. In double precision, the order in which its
    # threads add up does not change the result.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = KMeans(count, n_init=1, max_iter=30, random_state=0)
        labels = torch.from_numpy(model.fit_predict(rows.cpu().double().numpy())).to(rows.device)
    masks = (labels == cluster for cluster in range(count))
    return [mask for mask in masks if mask.sum() >= _LEAST_MEMBERS]
