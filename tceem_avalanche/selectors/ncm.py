import torch
from torch import Tensor

from tceem_avalanche.features.moments import squared_distances
from tceem_avalanche.selectors.base import InDomainModel
from tceem_avalanche.selectors.view import View


class NearestClassMean(InDomainModel):
    """Minus the distance to the nearest class mean."""

    def fit(self, samples: View) -> None:
        features, labels = samples.features, samples.labels
        self.means = torch.stack([features[labels == label].mean(0) for label in samples.classes])

    def class_scores(self, samples: View) -> Tensor:
        return -squared_distances(samples.features, self.means).sqrt()
