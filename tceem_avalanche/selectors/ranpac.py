import torch
from torch import Tensor

from tceem_avalanche.features.lifted import random_projection
from tceem_avalanche.options import Count
from tceem_avalanche.selectors.ridge import Ridge
from tceem_avalanche.selectors.view import View

PENALTIES = (0.01, 0.1, 1.0, 10.0)


class RanPAC(Ridge):
    """Ridge regression after a random ReLU projection to `size` features.

    With each task, the penalty with the least squared error on its held-out part is chosen.
    """

    def __init__(self, size: Count = 2000) -> None:
        super().__init__()
        self.size = size

    def add_task(self, samples: View) -> None:
        fitted, held_out = samples.split()
        self._accumulate(fitted)
        if len(held_out):
            design = self._design(held_out.features)
            targets = (held_out.labels[:, None] == samples.classes).float()
            targets = torch.nn.functional.pad(targets, (sum(self.widths[:-1]), 0))
            errors = [float((design @ self._solve(p) - targets).norm()) for p in PENALTIES]
            self.penalty = PENALTIES[errors.index(min(errors))]
            if samples.held_out is None:
                self._accumulate(held_out, samples.classes)
        self.weights = self._solve(self.penalty)

    def _design(self, features: Tensor) -> Tensor:
        return random_projection(features, self.size).relu_()
