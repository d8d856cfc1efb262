"""What a task's held-out samples tell about the scale of the selector's scores."""

import statistics
from collections.abc import Iterable

import torch
from torch import Tensor

from tceem_avalanche.selectors.score_maps import best_temperature, percentile
from tceem_avalanche.state import Component

#: The temperature as a share of the spread of a task's own scores; chosen on validation data.
SHARPNESS = 0.2
MIN_HELD_OUT = 3
_COLD = 1e-30


class Calibration(Component):
    """One task's temperatures and score quantiles. All of them scale with the scores.

    With too few held-out samples they are unknown: 0, or empty.
    """

    def __init__(
        self, temperature: float = 0.0, class_temperature: float = 0.0, scores: Tensor | None = None
    ) -> None:
        self.temperature, self.class_temperature = temperature, class_temperature
        self.quantiles = torch.zeros(0) if scores is None else percentile(scores).x

    @classmethod
    def fit(cls, scores: Tensor, class_scores: Tensor | None, targets: Tensor) -> "Calibration":
        class_temperature = 0.0
        if class_scores is not None and (prior := _temperature(class_scores.amax(1))):
            class_temperature = best_temperature([class_scores], [targets], around=prior)
        return cls(_temperature(scores), class_temperature, scores)

    def familiarity(self, scores: Tensor) -> Tensor:
        """The share of the task's own inputs that score lower; strictly rising in the tail."""
        low, middle = self.quantiles[1], self.quantiles[50]
        upper = torch.searchsorted(self.quantiles, scores.contiguous(), right=True).clamp(2, 100)
        left, right = self.quantiles[upper - 1], self.quantiles[upper]
        between = ((scores - left) / (right - left)).nan_to_num(1.0).clamp(0, 1)
        tail = 0.01 / (1 + (low - scores) / (middle - low).clamp_min(_COLD)) ** 4
        return torch.where(scores < low, tail, (upper - 1 + between) / 100)


def shared_temperature(temperatures: Iterable[float]) -> float:
    """The median of those that are known. If none is, the best score takes all the weight."""
    return statistics.median([value for value in temperatures if value] or [_COLD])


def _temperature(scores: Tensor) -> float:
    low, high = scores.quantile(scores.new_tensor([0.16, 0.84])).tolist()
    return SHARPNESS * (high - low) / 2
