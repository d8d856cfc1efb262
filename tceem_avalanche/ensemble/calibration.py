"""What a task's held-out samples tell about the scale of the selector's scores."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.ensemble.familiarity import Familiarity, Ranks
from tceem_avalanche.selectors.score_maps import best_temperature
from tceem_avalanche.state import Component

#: The temperature as a share of the spread of a task's own scores; chosen on validation data.
SHARPNESS = 0.2
MIN_HELD_OUT = 3
_FEW_ERRORS = 10
_COLD = 1e-30


@dataclass(frozen=True, eq=False)
class Calibration(Component):
    """One task's temperatures and familiarity. All of them scale with the scores.

    With too few held-out samples they are unknown: 0, or empty.
    """

    temperature: float = 0.0
    class_temperature: float = 0.0
    #: How much the selector's class scores count beside the expert, from 1/4 to 1.
    class_weight: float = 1.0
    #: The share of held-out samples whose class the selector got wrong, if it scores classes.
    error: float | None = None
    #: One, or for a merged task one for each part.
    familiarities: tuple[Familiarity, ...] = ()

    @classmethod
    def fit(
        cls,
        samples: Samples,
        held_out: Sequence[Samples],
        scores: Tensor,
        class_scores: Tensor | None,
    ) -> Calibration:
        """From the scores of the `held_out` parts, by selectors that had not seen them."""
        subjects = sum(len(p) if p.groups is None else len(p.groups.unique()) for p in held_out)
        familiarity = Familiarity.of(Ranks.of(scores, max(subjects, MIN_HELD_OUT)), samples)
        if familiarity.is_tiny:
            familiarity = replace(familiarity, scores=scores.sort().values)
        targets = torch.searchsorted(samples.classes, torch.cat([p.labels for p in held_out]))
        class_temperature, error = 0.0, None
        if class_scores is not None and (prior := _temperature(class_scores.amax(1))):
            class_temperature = best_temperature([class_scores], [targets], around=prior)
        if class_scores is not None:
            error = int((class_scores.argmax(1) != targets).sum()) / len(targets)
        return cls(_temperature(scores), class_temperature, 1.0, error, (familiarity,))

    def beside(self, expert_error: float | None, count: int) -> Calibration:
        """With the weight beside an expert that has this error. `count` samples were held out."""
        if self.error is None or expert_error is None:
            return self
        # Full weight where the selector errs half as often. A few errors prove nothing.
        ratio = (expert_error * count + _FEW_ERRORS) / (2 * self.error * count + _FEW_ERRORS)
        return replace(self, class_weight=min(1.0, max(0.25, ratio)))

    @classmethod
    def joined(cls, parts: Sequence[Calibration], is_average: bool) -> Calibration:
        """For a merged task. An average of scores has a range that no held-out sample has shown."""
        known = not is_average and all(part.familiarities for part in parts)
        return cls(
            shared_temperature(part.temperature for part in parts),
            shared_temperature(part.class_temperature for part in parts),
            familiarities=tuple(test for part in parts for test in part.familiarities if known),
        )


def shared_temperature(temperatures: Iterable[float]) -> float:
    """The median of those that are known. If none is, the best score takes all the weight."""
    return statistics.median([value for value in temperatures if value] or [_COLD])


def _temperature(scores: Tensor) -> float:
    low, high = scores.cpu().quantile(torch.tensor([0.16, 0.84])).tolist()
    return SHARPNESS * (high - low) / 2
