"""Rules that turn the selector's scores and the experts' votes into class probabilities."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from tceem_avalanche.errors import TceemError
from tceem_avalanche.options import Count, Index, NonNegative
from tceem_avalanche.state import Component

#: Stands for log 0, and keeps every sum and difference finite.
NEVER = -1e9


@dataclass
class Evidence:
    """What the selector says about n inputs, for T tasks and C classes."""

    scores: Tensor  # (n, T)
    distances: Tensor  # (n, T)
    #: The scores less their maximum, over the calibrated temperature. (n, T)
    logits: Tensor
    #: Class scores less each task's maximum, over that same temperature. (n, T, C)
    class_logits: Tensor | None
    #: Calibrated log-probabilities of each task's classes, given the task. (n, T, C)
    class_log_probs: Tensor | None
    #: Up to 1; less for a task whose expert classifies as well as the selector does. (T,)
    class_weights: Tensor


class Fusion(Component):
    """Equation 1: the experts' probabilities, weighted by membership."""

    uses_experts = True
    #: Whether tasks keep statistics, from which a `Readout` is derived.
    uses_readout = False
    #: How many of the best tasks must be scored in full; the others may get no weight.
    tasks_needed: float = math.inf
    #: Past this many tasks the temperature falls in proportion, or the small weights of many wrong
    #: tasks would add up. 0 for never.
    crowd = 0

    def task_logits(self, evidence: Evidence) -> Tensor:
        """(n, T); their softmax is the membership."""
        raise NotImplementedError

    def votes(self, experts: Tensor, evidence: Evidence) -> Tensor:
        """Each task's log-weights for the classes, (n, T, C), from its expert's."""
        return experts


class Calibrated(Fusion):
    """A softmax of the scores at a temperature from held-out data.

    Where the selector scores classes, a task votes with the geometric mean of its expert's
    probabilities and the selector's, the latter counting up to `weight` times. No result depends
    on the scale of the scores.
    """

    tasks_needed = 2

    def __init__(self, weight: NonNegative = 2.0, crowd: Index = 10) -> None:
        self.weight, self.crowd = weight, crowd

    def task_logits(self, evidence: Evidence) -> Tensor:
        return evidence.logits

    def votes(self, experts: Tensor, evidence: Evidence) -> Tensor:
        if evidence.class_log_probs is None:
            return experts
        weights = self.weight * evidence.class_weights[:, None]
        return ((experts + weights * evidence.class_log_probs) / (1 + weights)).log_softmax(2)


class Shared(Calibrated):
    """The default: the mean of the opinions in `inference.opinions`.

    Where a task has no statistics there is no readout, and this is the calibrated rule.
    """

    uses_readout = True


class Equation7(Fusion):
    """softmax(1 / distance), as the paper prints it."""

    def task_logits(self, evidence: Evidence) -> Tensor:
        if not torch.compiler.is_exporting() and (evidence.distances < 0).any():
            raise TceemError(
                "The paper fusion rule divides by a distance, but this selector's scores are not "
                "negated distances. Use another rule, or define the selector's distance method."
            )
        return 1 / evidence.distances.abs().clamp_min(1e-9)


class Softmax(Fusion):
    """softmax(-distance), as in the paper's released code."""

    def task_logits(self, evidence: Evidence) -> Tensor:
        return -evidence.distances


class Hard(Fusion):
    """The best task alone. Tasks that tie share the weight."""

    tasks_needed = 1

    def task_logits(self, evidence: Evidence) -> Tensor:
        return (evidence.scores < evidence.scores.amax(1, keepdim=True)) * NEVER


class TopK(Fusion):
    """The calibrated weights of the `k` best tasks."""

    def __init__(self, k: Count = 2) -> None:
        self.k = k

    @property
    def tasks_needed(self) -> float:  # type: ignore[override]
        return self.k

    def task_logits(self, evidence: Evidence) -> Tensor:
        best = evidence.scores.topk(min(self.k, evidence.scores.shape[1])).values
        return evidence.logits.masked_fill(evidence.scores < best[:, -1:], NEVER)


class Product(Fusion):
    """The selector's posterior over (task, class), times the expert's probability."""

    tasks_needed = 2

    def task_logits(self, evidence: Evidence) -> Tensor:
        if evidence.class_logits is None:
            return evidence.logits
        return evidence.logits + evidence.class_logits.logsumexp(2)

    def votes(self, experts: Tensor, evidence: Evidence) -> Tensor:
        if evidence.class_logits is None:
            return experts
        return experts + evidence.class_logits.log_softmax(2)


class Direct(Product):
    """The selector's own class readout. No expert is run."""

    uses_experts = False

    def votes(self, experts: Tensor, evidence: Evidence) -> Tensor:
        if evidence.class_logits is None:
            raise TceemError("The direct readout needs a selector with class_scores, such as ncm.")
        return evidence.class_logits.log_softmax(2)


def mix(log_membership: Tensor, votes: Tensor) -> Tensor:
    """Log-probabilities (n, C) from the tasks' weights (n, T) and votes (n, T, C)."""
    return (log_membership[:, :, None] + votes).logsumexp(1).log_softmax(1)


def spread(values: Tensor, classes: Tensor, width: int, rest: float = NEVER) -> Tensor:
    """`values` (n, k) in the columns `classes` of (n, width), and `rest` in the others."""
    columns = classes.expand(values.shape[0], -1)
    return values.new_full((values.shape[0], width), rest).scatter(1, columns, values)


def without_never(logits: Tensor) -> Tensor:
    """Put classes that nobody votes for far below the rest, yet within a loss function's range."""
    voted = logits > NEVER / 1e3
    lowest = logits.detach().masked_fill(~voted, -NEVER).amin(1, keepdim=True)
    return logits.where(voted, lowest - 30)
