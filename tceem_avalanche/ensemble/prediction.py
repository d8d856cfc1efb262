"""The record that `ExpertEnsemble.predict` returns."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor


@dataclass
class Prediction:
    """For n inputs, T tasks and C classes."""

    #: The most probable class, also where the ensemble abstains. (n,)
    labels: Tensor
    #: The calibrated probability that the label is right. (n,)
    confidence: Tensor
    #: Each task's weight; rows sum to 1. (n, T)
    membership: Tensor
    #: True for "don't know". (n,)
    abstained: Tensor
    log_probs: Tensor  # (n, C)
    #: The selector's scores. (n, T)
    scores: Tensor
    #: The calibrated log-odds of the best task against the second. (n,)
    margin: Tensor
    #: Near 0 for an input unlike every task: the share of a task's own inputs that score lower,
    #: for the task where that is highest. NaN if the selector is not task-local. (n,)
    familiarity: Tensor

    @property
    def tasks(self) -> Tensor:
        """The position of the task that answered: the one with the most weight. (n,)"""
        return self.membership.argmax(1)

    def of_rows(self, rows: slice) -> Prediction:
        return Prediction(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def joined(cls, parts: Sequence[Prediction]) -> Prediction:
        return cls(*(torch.cat([getattr(part, f.name) for part in parts]) for f in fields(cls)))
