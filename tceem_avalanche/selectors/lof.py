import torch
from torch import Tensor

from tceem_avalanche.data.samples import CHUNK, Samples
from tceem_avalanche.features.moments import squared_distances
from tceem_avalanche.options import Count
from tceem_avalanche.selectors.base import InDomainModel


class LocalOutlierFactor(InDomainModel):
    """Minus the local outlier factor among Euclidean neighbours, the paper's distance.

    It keeps the features of every training sample, and its fit is quadratic in their number.
    A task with too few samples uses all that it has as neighbours.
    """

    needs = ("training features",)

    def __init__(self, neighbors: Count = 20) -> None:
        self.neighbors = neighbors

    def fit(self, samples: Samples) -> None:
        self.points = samples.features.clone()
        self.k = max(1, min(self.neighbors, len(self.points) - 1))
        # A point's nearest neighbour is itself, which does not count unless it is alone.
        skip = int(len(self.points) > 1)
        found = [self._nearest(part, self.k + skip) for part in self.points.split(CHUNK)]
        distances, indices = (torch.cat(parts)[:, skip:] for parts in zip(*found, strict=True))
        self.radius = distances[:, -1].clone()
        self.density = self._density(distances, indices)

    def score(self, samples: Samples) -> Tensor:
        distances, indices = self._nearest(samples.features, self.k)
        return -self.density[indices].mean(1) / self._density(distances, indices)

    def _nearest(self, queries: Tensor, count: int) -> tuple[Tensor, Tensor]:
        squared, indices = squared_distances(queries, self.points).topk(count, largest=False)
        return squared.sqrt(), indices

    def _density(self, distances: Tensor, indices: Tensor) -> Tensor:
        return 1 / (torch.maximum(distances, self.radius[indices]).mean(1) + 1e-10)
