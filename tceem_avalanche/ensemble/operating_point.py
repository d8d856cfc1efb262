"""For two classes: a threshold for each task that gives a chosen rate of false alarms."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tceem_avalanche.ensemble.prediction import Prediction
from tceem_avalanche.state import Component

#: A threshold must have this many held-out false alarms above it, or chance would set the rate.
_LEAST_ALARMS = 3


@dataclass(frozen=True, eq=False)
class OperatingPoint(Component):
    #: The number of the class that is an alarm, 0 or 1.
    alarm: int
    #: By task: the log-odds of an alarm above which one is raised. Any other task has 0.
    thresholds: dict[str, float]
    #: The name and size of each record that it was fitted with. Under others, it does not hold.
    basis: list[tuple[str, int]]

    def applied(self, found: Prediction, names: list[str]) -> Prediction:
        """`found`, with the labels that the threshold of each input's task gives."""
        is_alarm = self.excess(found, names) > 0
        labels = torch.where(is_alarm, self.alarm, 1 - self.alarm)
        confidence = found.confidence.where(labels == found.labels, 1 - found.confidence)
        return replace(found, labels=labels, confidence=confidence)

    def excess(self, found: Prediction, names: list[str]) -> Tensor:
        """How far the log-odds of an alarm lie above the threshold of each input's task."""
        thresholds = found.scores.new_tensor([self.thresholds.get(name, 0.0) for name in names])
        return log_odds(found, self.alarm) - thresholds[found.tasks]


def log_odds(found: Prediction, alarm: int) -> Tensor:
    return found.log_probs[:, alarm] - found.log_probs[:, 1 - alarm]


def samples_needed(rate: float) -> int:
    return math.ceil(_LEAST_ALARMS / min(rate, 1 - rate) - 1e-9)


def threshold_for(odds: Tensor, rate: float) -> float:
    """From the log-odds of samples that are no alarm. A new one exceeds it at this rate."""
    rank = (len(odds) + 1) * (1 - rate) - 1
    return float(odds.cpu().quantile(rank / (len(odds) - 1)))
