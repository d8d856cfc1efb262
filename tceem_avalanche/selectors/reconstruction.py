from torch import Tensor

from tceem_avalanche.options import Count
from tceem_avalanche.selectors.base import InDomainModel
from tceem_avalanche.selectors.components import principal_components
from tceem_avalanche.selectors.view import View


class Reconstruction(InDomainModel):
    """Minus the error left by one PCA per task.

    With `normalise`, the error is divided by its median on the task's held-out part.
    """

    def __init__(self, rank: Count = 20, normalise: bool = False) -> None:
        self.rank, self.normalise = rank, normalise

    def fit(self, samples: View) -> None:
        fitted, held_out = samples.split() if self.normalise else (samples, ())
        rank = min(self.rank, fitted.features.shape[1] - 1)
        self.mean, self.basis, _, _ = principal_components(fitted.features, rank)
        self.unit = 1.0
        if isinstance(held_out, View) and len(held_out):
            self.unit = float(-self.score(held_out).median()) or 1.0

    def score(self, samples: View) -> Tensor:
        centred = samples.features - self.mean
        return -(centred - centred @ self.basis @ self.basis.T).norm(dim=1) / self.unit
