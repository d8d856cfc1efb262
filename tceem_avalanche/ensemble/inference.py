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
        self.ensemble, self._width = ensemble, ensemble.num_classes
        self.samples = samples.using(ensemble.selector_features, list(ensemble.experts))
        self._calibrations = [ensemble.tasks[position].calibration for position in chosen]
        self.positions, self.scores, self._class_scores = self._read(chosen)
        self.tasks = [ensemble.tasks[position] for position in self.positions]

    def evidence(self, scores: Tensor) -> Evidence:
        temperature = shared_temperature(c.temperature for c in self._calibrations)
        calibrations = [task.calibration for task in self.tasks]
        class_logits = class_log_probs = None
        if self._class_scores is not None:
            fallback = shared_temperature(c.class_temperature for c in self._calibrations)
            own = scores.new_tensor([[c.class_temperature or fallback] for c in calibrations])
            parts = zip(self._class_scores, self.tasks, strict=True)
            gaps = torch.stack([_class_gaps(part, task, self._width) for part, task in parts], 1)
            unknown = gaps.isneginf()
            class_logits = _scaled(gaps, temperature).masked_fill(unknown, NEVER)
            class_log_probs = _scaled(gaps, own).masked_fill(unknown, NEVER).log_softmax(2)
        logits = _scaled(scores - scores.amax(1, keepdim=True), temperature)
        return Evidence(
            scores=scores,
            distances=self.ensemble.selector.distance(scores),
            logits=logits.masked_fill(scores.isneginf(), NEVER),  # off the input's shortlist
            class_logits=class_logits,
            class_log_probs=class_log_probs,
            class_weights=scores.new_tensor([c.class_weight for c in calibrations]),
        )

    def expert_votes(self, wanted: Tensor | None = None) -> Tensor:
        """Log-probabilities (n, T, C). Experts run on the rows where `wanted` (n, T) is true."""
        votes, counts = [], [] if wanted is None else wanted.sum(0).tolist()
        for column, (position, task) in enumerate(zip(self.positions, self.tasks, strict=True)):
            expert, classes = self.samples.experts[position], len(task.classes)
            if wanted is None or counts[column] == len(wanted):
                logits = self.samples.logits_of(expert)[:, :classes]
            else:
                logits = self.scores.new_zeros(len(self.scores), classes)
                if counts[column]:
                    (rows,) = torch.where(wanted[:, column])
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

    def _read(self, chosen: list[int]) -> tuple[list[int], Tensor, list[Tensor] | None]:
        """The positions of the tasks that take part, their scores and their class scores."""
        widths = [len(task.seen) for task in self.ensemble.tasks]
        scores, class_scores = read_selector(self.ensemble.selector, self.samples, widths)
        return chosen, scores[:, chosen], class_scores and [class_scores[i] for i in chosen]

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


def _scaled(gaps: Tensor, temperature: Tensor | float) -> Tensor:
    return (gaps / temperature).clamp_min(NEVER / 1e5)


def _class_gaps(scores: Tensor, task: Task, width: int) -> Tensor:
    """Class scores less their maximum, (n, C); -inf for the classes that the expert lacks."""
    if len(task.seen) == len(task.classes):
        return spread(scores - scores.amax(1, keepdim=True), task.seen, width, -math.inf)
    # An adopted expert knows classes that the selector has not met, so the selector stays out.
    undecided = scores.new_zeros(scores.shape[0], len(task.classes))
    return spread(undecided, task.classes, width, -math.inf)
