from torch import Tensor

from tceem_avalanche.features.moments import Gaussian, Moments
from tceem_avalanche.options import Fraction
from tceem_avalanche.selectors.base import InDomainModel
from tceem_avalanche.selectors.view import View


class Mahalanobis(InDomainModel):
    """Minus the Mahalanobis distance to one Gaussian per task, the paper's other distance."""

    def __init__(self, shrinkage: Fraction = 0.1) -> None:
        self.shrinkage = shrinkage

    def fit(self, samples: View) -> None:
        self.gaussian = Gaussian(Moments(samples.features), self.shrinkage, samples.device)

    def score(self, samples: View) -> Tensor:
        return -self.gaussian(samples.features).sqrt()
