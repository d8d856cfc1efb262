from itertools import combinations_with_replacement

import torch
from torch import Tensor

from tceem_avalanche.features.moments import squared_distances
from tceem_avalanche.options import Count
from tceem_avalanche.selectors.base import InDomainModel
from tceem_avalanche.selectors.view import View

_BLOCK = 2048


class LocalOutlierFactor(InDomainModel):
    """Minus the local outlier factor among Euclidean neighbours, the paper's distance.

    It keeps the features of every training sample, and its fit is quadratic in their number.
    A task with too few samples uses all that it has as neighbours.
    """

    needs = ("training features",)

    def __init__(self, neighbors: Count = 20) -> None:
        self.neighbors = neighbors

    def fit(self, samples: View) -> None:
        self.points = samples.features.clone()
        self.k = max(1, min(self.neighbors, len(self.points) - 1))
        # A point's nearest neighbour is itself, which does not count unless it is alone.
        skip = int(len(self.points) > 1)
        found = _own_neighbours(self.points, self.k + skip)
        distances, indices = (part[:, skip:] for part in found)
        self.radius = distances[:, -1].clone()
        self.density = self._density(distances, indices)

    def score(self, samples: View) -> Tensor:
        squared = squared_distances(samples.features, self.points)
        nearest, indices = squared.topk(self.k, largest=False)
        return -self.density[indices].mean(1) / self._density(nearest.sqrt(), indices)

    def _density(self, distances: Tensor, indices: Tensor) -> Tensor:
        return 1 / (torch.maximum(distances, self.radius[indices]).mean(1) + 1e-10)


def _own_neighbours(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The distances and rows of each point's nearest points. Each pair is measured once."""
    blocks = points.split(_BLOCK)
    squared = points.new_full((len(points), count), torch.inf).split(_BLOCK)
    rows = [torch.zeros_like(part, dtype=torch.long) for part in squared]

    def offer(own: int, other: int, distances: Tensor) -> None:
        values, columns = distances.topk(min(count, distances.shape[1]), largest=False)
        best, places = torch.cat([squared[own], values], 1).topk(count, largest=False)
        rows[own] = torch.cat([rows[own], columns + other * _BLOCK], 1).gather(1, places)
        squared[own].copy_(best)

    for first, second in combinations_with_replacement(range(len(blocks)), 2):
        distances = squared_distances(blocks[first], blocks[second])
        offer(first, second, distances)
        if first != second:
            offer(second, first, distances.T.contiguous())
    return torch.cat(squared).sqrt(), torch.cat(rows)
