import torch
from torch import Tensor

from tceem_avalanche.features.moments import Gaussian, Moments
from tceem_avalanche.options import Fraction
from tceem_avalanche.selectors.base import InDomainModel
from tceem_avalanche.selectors.view import View


class FeCAM(InDomainModel):
    """Minus the squared Mahalanobis distance to the nearest class, with shrunk covariances."""

    def __init__(self, shrinkage: Fraction = 0.5) -> None:
        self.shrinkage = shrinkage

    def fit(self, samples: View) -> None:
        features, labels = samples.features, samples.labels
        self.gaussians = [
            Gaussian(Moments(features[labels == label]), self.shrinkage, samples.device)
            for label in samples.classes
        ]

    def class_scores(self, samples: View) -> Tensor:
        return -torch.stack([gaussian(samples.features) for gaussian in self.gaussians], 1)

    def distance(self, scores: Tensor) -> Tensor:
        return (-scores).sqrt()
