"""From samples to class probabilities: the selector's evidence, the experts' votes, fusion."""

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.ensemble.calibration import shared_temperature
from tceem_avalanche.ensemble.fusion import NEVER, Calibrated, Evidence, mix, spread
from tceem_avalanche.ensemble.prediction import Prediction
from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.selectors.contract import read_selector

if TYPE_CHECKING:
    from tceem_avalanche.ensemble.model import ExpertEnsemble

#: An expert with less weight than this is not run; it counts as undecided among its classes.
MIN_WEIGHT = 1e-5


class Inference:
    """One pass of `ensemble` over `samples`, among the tasks at the positions `chosen`."""

    def __init__(self, ensemble: "ExpertEnsemble", samples: Samples, chosen: list[int]) -> None:
        self.ensemble, self.chosen = ensemble, chosen
        self.tasks = [ensemble.tasks[position] for position in chosen]
        self.samples = samples.using(ensemble.selector_features, list(ensemble.experts))
        widths = [len(task.seen) for task in ensemble.tasks]
        scores, self._class_scores = read_selector(ensemble.selector, self.samples, widths)
        self.scores = scores[:, chosen]
        self._width = ensemble.num_classes

    def evidence(self, scores: Tensor) -> Evidence:
        calibrations = [task.calibration for task in self.tasks]
        temperature = shared_temperature(c.temperature for c in calibrations)
        class_logits = class_log_probs = None
        if self._class_scores is not None:
            fallback = shared_temperature(c.class_temperature for c in calibrations)
            own = [c.class_temperature or fallback for c in calibrations]
            class_logits = self._class_logits([temperature] * len(own))
            class_log_probs = self._class_logits(own).log_softmax(2)
        distances = self.ensemble.selector.distance(scores)
        logits = _relative(scores, temperature)
        return Evidence(scores, distances, logits, class_logits, class_log_probs)

    def expert_votes(self, wanted: Tensor | None = None) -> Tensor:
        """Log-probabilities (n, T, C). Experts run on the rows where `wanted` (n, T) is true."""
        votes = []
        for column, (position, task) in enumerate(zip(self.chosen, self.tasks, strict=True)):
            expert, classes = self.ensemble.experts[position], len(task.classes)
            if wanted is None or wanted[:, column].all():
                logits = self.samples.logits_of(expert)[:, :classes]
            else:
                logits = self.scores.new_zeros(len(self.scores), classes)
                (rows,) = torch.where(wanted[:, column])
                if len(rows):
                    logits[rows] = self.samples.subset(rows).logits_of(expert)[:, :classes]
            votes.append(spread(logits.log_softmax(1), task.classes, self._width))
        return torch.stack(votes, 1)

    def predict(self, group_scores: Tensor | None = None) -> Prediction:
        fusion = self.ensemble.fusion
        evidence = self.evidence(self.scores if group_scores is None else group_scores)
        log_membership = fusion.task_logits(evidence).log_softmax(1)
        experts = self.expert_votes((log_membership > math.log(MIN_WEIGHT)) & fusion.uses_experts)
        votes = fusion.votes(experts, evidence)
        log_probs = calibrated = mix(log_membership, votes)
        if not isinstance(fusion, Calibrated):
            # Other rules' weights say nothing of how sure the routing is.
            calibrated = mix(evidence.logits.log_softmax(1), votes)
        labels = log_probs.argmax(1)
        ranked = torch.nn.functional.pad(evidence.logits, (0, 1), value=NEVER).topk(2).values
        return Prediction(
            labels=labels,
            confidence=calibrated.gather(1, labels[:, None])[:, 0].exp(),
            membership=log_membership.exp(),
            abstained=torch.zeros_like(labels, dtype=torch.bool),
            log_probs=log_probs,
            scores=evidence.scores,
            margin=-ranked[:, 1],
            familiarity=self._familiarity(),
        )

    def _class_logits(self, temperatures: list[float]) -> Tensor:
        assert self._class_scores is not None
        logits = [
            _on_expert_classes(_relative(self._class_scores[position], value), task, self._width)
            for position, task, value in zip(self.chosen, self.tasks, temperatures, strict=True)
        ]
        return torch.stack(logits, 1)

    def _familiarity(self) -> Tensor:
        if not self.ensemble.selector.task_local:
            return torch.full_like(self.scores[:, 0], math.nan)
        best = self.scores.argmax(1)
        # A task too small to calibrate rejects nothing that is routed to it.
        columns = [
            task.calibration.familiarity(self.scores[:, column])
            if len(task.calibration.quantiles)
            else (best == column).float()
            for column, task in enumerate(self.tasks)
        ]
        return torch.stack(columns).amax(0)


def _relative(scores: Tensor, temperature: float) -> Tensor:
    return ((scores - scores.amax(1, keepdim=True)) / temperature).clamp_min(NEVER / 1e5)


def _on_expert_classes(logits: Tensor, task: Task, width: int) -> Tensor:
    if len(task.seen) == len(task.classes):
        return spread(logits, task.seen, width)
    # An adopted expert knows classes that the selector has not met, so the selector stays out.
    return spread(logits.new_zeros(logits.shape[0], len(task.classes)), task.classes, width)
