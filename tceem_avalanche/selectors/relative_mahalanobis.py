import torch
from torch import Tensor

from tceem_avalanche.features.moments import Gaussian, Moments
from tceem_avalanche.options import Fraction
from tceem_avalanche.selectors.base import Selector
from tceem_avalanche.selectors.fecam import FeCAM
from tceem_avalanche.selectors.view import View


class RelativeMahalanobis(Selector):
    """FeCAM's score plus the squared distance to one Gaussian over all tasks.

    The second term is the same for every task: it changes how familiar an input looks, and never
    which task wins.
    """

    needs = ("pooled statistics",)

    def __init__(self, shrinkage: Fraction = 0.5) -> None:
        self.shrinkage = shrinkage
        self.models: list[FeCAM] = []
        self.moments: Moments | None = None

    def add_task(self, samples: View) -> None:
        self.models.append(FeCAM(self.shrinkage))
        self.models[-1].fit(samples)
        self.moments = Moments(samples.features, self.moments)
        self.background = Gaussian(self.moments, self.shrinkage, samples.device)

    def score(self, samples: View) -> Tensor:
        own = torch.stack([model.score(samples) for model in self.models], 1)
        return own + self.background(samples.features)[:, None]

    def class_scores(self, samples: View) -> list[Tensor]:
        return [samples.scores_of(model.class_scores) for model in self.models]
