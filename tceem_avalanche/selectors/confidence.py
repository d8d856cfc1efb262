"""Selectors that read the experts' own outputs."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.errors import TceemError
from tceem_avalanche.options import Count
from tceem_avalanche.selectors import score_maps
from tceem_avalanche.selectors.base import Selector
from tceem_avalanche.selectors.view import View

Scaling = Literal["none", "temperature", "isotonic", "affine", "percentile"]


class ExpertConfidence(Selector):
    """Scores a task by a statistic of its expert's logits.

    Parameters
    ----------
    calibration : how the experts are put on one scale.
        ``percentile`` ranks a score among the task's own held-out scores, and keeps no inputs.
        The others keep `buffer` held-out inputs per task and are refitted with every task:
        ``temperature`` divides all logits by one number, and ``isotonic`` and ``affine`` map each
        expert's score to the probability that an input is its own.
    """

    uses_features = False

    def __init__(self, calibration: Scaling = "none", buffer: Count = 200) -> None:
        self.calibration, self.buffer = calibration, buffer
        self.task_local = calibration in ("none", "percentile")
        self.needs = () if self.task_local else ("stored samples",)
        self.temperature = 1.0
        self.widths: list[int] = []
        self.maps: list[score_maps.ScoreMap | None] = []
        self.inputs: list[Tensor] = []
        self.targets: list[Tensor] = []

    def statistic(self, logits: Tensor, classes: int) -> Tensor:
        """From (n, outputs), whose first `classes` columns are the classes, to (n,)."""
        raise NotImplementedError

    def add_task(self, samples: View) -> None:
        classes = samples.classes if samples.expert_classes is None else samples.expert_classes
        self.widths.append(len(classes))
        self.maps.append(None)
        if self.calibration == "none":
            return
        held_out = samples.split()[1]
        held_out = held_out if len(held_out) else samples
        if self.calibration == "percentile":
            self.maps[-1] = score_maps.percentile(self.statistic(held_out.logits, self.widths[-1]))
            return
        kept = held_out.subset(torch.randperm(len(held_out))[: self.buffer])
        self.inputs.append(kept.inputs)
        self.targets.append((kept.labels[:, None] == classes).int().argmax(1))
        self._refit(samples)

    def score(self, samples: View) -> Tensor:
        columns = zip(self._raw_scores(samples), self.maps, strict=True)
        return torch.stack([raw if to is None else to(raw) for raw, to in columns], 1)

    def keep(self, tasks: Sequence[int]) -> None:
        if not self.task_local:
            super().keep(tasks)
        self.widths = [self.widths[task] for task in tasks]
        self.maps = [self.maps[task] for task in tasks]

    def _raw_scores(self, samples: View) -> list[Tensor]:
        return [
            self.statistic(samples.logits_of(expert) / self.temperature, width)
            for expert, width in zip(samples.experts, self.widths, strict=True)
        ]

    def _refit(self, samples: View) -> None:
        if self.calibration == "temperature":
            own = zip(self.inputs, samples.experts, self.widths, strict=True)
            logits = [View(Samples(x)).logits_of(expert)[:, :width] for x, expert, width in own]
            self.temperature = score_maps.best_temperature(logits, self.targets, around=1.0)
        elif len(self.inputs) > 1:
            buffer = View(Samples(torch.cat(self.inputs)), None, samples.experts)
            owner = torch.cat([torch.full((len(x),), t) for t, x in enumerate(self.inputs)])
            fit = score_maps.isotonic if self.calibration == "isotonic" else score_maps.affine
            self.maps = [fit(raw, owner == t) for t, raw in enumerate(self._raw_scores(buffer))]


class MaxSoftmax(ExpertConfidence):
    """The expert's largest class probability."""

    def statistic(self, logits: Tensor, classes: int) -> Tensor:
        # As the distance from 1, which stays exact where the probability itself would round to 1.
        probabilities = logits.softmax(1)
        best = logits[:, :classes].argmax(1, keepdim=True)
        return -probabilities.scatter(1, best, 0.0).sum(1)


class MaxLogit(ExpertConfidence):
    """The expert's largest logit."""

    def statistic(self, logits: Tensor, classes: int) -> Tensor:
        return logits[:, :classes].amax(1)


class Energy(ExpertConfidence):
    """The log-sum-exp of the expert's logits."""

    def statistic(self, logits: Tensor, classes: int) -> Tensor:
        return logits[:, :classes].logsumexp(1)


class NotMine(ExpertConfidence):
    """The log-odds against the expert's "not mine" or abstain output; needs such an objective."""

    def statistic(self, logits: Tensor, classes: int) -> Tensor:
        if logits.shape[1] == classes:
            raise TceemError(
                "The not-mine selector reads an extra output that these experts lack. Train them "
                "with the objective not-mine, gamblers or self-negatives."
            )
        return logits[:, :classes].logsumexp(1) - logits[:, classes:].logsumexp(1)
