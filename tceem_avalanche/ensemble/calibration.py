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
_FEW_ERRORS = 10
_COLD = 1e-30


class Calibration(Component):
    """One task's temperatures and score quantiles. All of them scale with the scores.

    With too few held-out samples they are unknown: 0, or empty.
    """

    #: How much the selector's class scores count beside the expert, from 1/4 to 1.
    class_weight = 1.0

    def __init__(
        self, temperature: float = 0.0, class_temperature: float = 0.0, scores: Tensor | None = None
    ) -> None:
        self.temperature, self.class_temperature = temperature, class_temperature
        self.quantiles = torch.zeros(0) if scores is None else percentile(scores).x

    @classmethod
    def fit(
        cls,
        scores: Tensor,
        class_scores: Tensor | None,
        targets: Tensor,
        expert_error: float | None = None,
    ) -> "Calibration":
        """`expert_error` is the expert's on samples that were new to it, if that is known."""
        result = cls(_temperature(scores), scores=scores)
        if class_scores is None:
            return result
        if prior := _temperature(class_scores.amax(1)):
            result.class_temperature = best_temperature([class_scores], [targets], around=prior)
        if expert_error is not None:
            # Full weight where the selector errs half as often. A few errors prove nothing.
            wrong = int((class_scores.argmax(1) != targets).sum())
            ratio = (expert_error * len(targets) + _FEW_ERRORS) / (2 * wrong + _FEW_ERRORS)
            result.class_weight = min(1.0, max(0.25, ratio))
        return result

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
