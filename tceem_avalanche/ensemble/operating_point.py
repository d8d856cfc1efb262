"""A threshold for each task that gives a chosen rate of false alarms."""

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
    """Where each task draws the line between the normal class and all others, which are alarms."""

    #: The number of the class that is no alarm.
    normal: int
    #: By task: the log-odds of an alarm above which one is raised. Any other task has none, and
    #: picks the likeliest class.
    thresholds: dict[str, float]
    #: The name and size of each record that it was fitted with. Under others, it does not hold.
    basis: list[tuple[str, int]]

    def applied(self, found: Prediction, names: list[str]) -> Prediction:
        """`found`, with the labels that the threshold of each input's task gives.

        An alarm gets the likeliest of the other classes. `names` are those of the tasks.
        """
        alarms = _alarms_only(found.log_probs, self.normal).argmax(1)
        labels = alarms.masked_fill(self.excess(found, names) <= 0, self.normal)
        is_set = found.labels.new_tensor([name in self.thresholds for name in names])
        labels = labels.where(is_set[found.tasks] > 0, found.labels)
        own = found.log_probs.gather(1, labels[:, None])[:, 0].exp()
        confidence = found.confidence.where(labels == found.labels, own)
        return replace(found, labels=labels, confidence=confidence)

    def excess(self, found: Prediction, names: list[str]) -> Tensor:
        """How far the log-odds of an alarm lie above the threshold of each input's task."""
        thresholds = found.scores.new_tensor([self.thresholds.get(name, 0.0) for name in names])
        return log_odds(found, self.normal) - thresholds[found.tasks]


def log_odds(found: Prediction, normal: int) -> Tensor:
    """Of an alarm, which is any class but the one numbered `normal`. (n,)"""
    return _alarms_only(found.log_probs, normal).logsumexp(1) - found.log_probs[:, normal]


def _alarms_only(log_probs: Tensor, normal: int) -> Tensor:
    is_normal = torch.arange(log_probs.shape[1], device=log_probs.device) == normal
    return log_probs.masked_fill(is_normal, -math.inf)


def samples_needed(rate: float) -> int:
    """How many normal samples it takes to set a threshold for this `rate` of false alarms."""
    return math.ceil(_LEAST_ALARMS / min(rate, 1 - rate) - 1e-9)


def threshold_for(odds: Tensor, rate: float) -> float:
    """From the log-odds of samples that are no alarm. A new one exceeds it at this rate."""
    rank = (len(odds) + 1) * (1 - rate) - 1
    return float(odds.cpu().quantile(rank / (len(odds) - 1)))
