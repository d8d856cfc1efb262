import torch
from torch import Tensor

from tceem_avalanche.features.moments import squared_distances
from tceem_avalanche.options import Count
from tceem_avalanche.selectors.base import InDomainModel
from tceem_avalanche.selectors.view import View


class KMeans(InDomainModel):
    """Minus the distance to the nearest of a few centroids per task, as S-Prompts routes."""

    def __init__(self, clusters: Count = 5) -> None:
        self.clusters = clusters

    def fit(self, samples: View) -> None:
        from sklearn import cluster

        model = cluster.KMeans(min(self.clusters, len(samples)))
        model.fit(samples.features.cpu().numpy())
        self.centroids = torch.from_numpy(model.cluster_centers_).to(samples.device)

    def score(self, samples: View) -> Tensor:
        return -squared_distances(samples.features, self.centroids).amin(1).sqrt()
