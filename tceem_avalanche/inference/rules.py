"""The answer under a fusion rule, from the selector's scores and the experts alone."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from tceem_avalanche.ensemble.fusion import NEVER, Calibrated, Evidence, mix, spread
from tceem_avalanche.inference.batch import Batch

#: An expert with less weight than this is not run; it counts as undecided among its classes.
_LEAST_WEIGHT = 1e-5


class Answer(NamedTuple):
    """For n inputs, T records and C classes."""

    log_probs: Tensor  # (n, C)
    membership: Tensor  # (n, T)
    #: The same under calibrated weights, for the confidence, and the logarithms of those weights.
    calibrated: Tensor
    task_logits: Tensor


def fused(batch: Batch, scores: Tensor) -> Answer:
    """From the selector's `scores`, (n, T)."""
    parts, fusion, evidence = batch.parts, batch.records.fusion, _evidence(batch, scores)
    log_membership = fusion.task_logits(evidence).log_softmax(1)
    wanted = (log_membership > math.log(_LEAST_WEIGHT)) & fusion.uses_experts
    experts = {}
    for place, logits in batch.expert_logits(wanted).items():
        if parts.tasks[place].is_balanced:
            logits = logits - parts.expert_biases[place]
        experts[place] = _by_class(batch, logits.log_softmax(1), parts.expert_columns[place])
    votes = fusion.votes(_stacked(batch, experts), evidence)
    log_probs = calibrated = mix(log_membership, votes)
    if not isinstance(fusion, Calibrated):  # its weights say nothing of how sure the routing is
        calibrated = mix(evidence.logits.log_softmax(1), votes)
    return Answer(log_probs, log_membership.exp(), calibrated, evidence.logits)


def _evidence(batch: Batch, scores: Tensor) -> Evidence:
    parts = batch.parts
    class_logits = class_log_probs = None
    if batch.class_scores is not None:
        own = {place: _class_gaps(batch, place, part) for place, part in batch.class_scores.items()}
        gaps = _stacked(batch, own)
        unknown, temperatures = gaps.isneginf(), gaps.new_tensor(parts.class_temperatures)[:, None]
        class_logits = _scaled(gaps, parts.temperature).masked_fill(unknown, NEVER)
        class_log_probs = _scaled(gaps, temperatures).masked_fill(unknown, NEVER).log_softmax(2)
    logits = _scaled(scores - scores.amax(1, keepdim=True), parts.temperature)
    return Evidence(
        scores=scores,
        distances=batch.records.routing.selector.distance(scores),
        logits=logits.masked_fill(scores.isneginf(), NEVER),
        class_logits=class_logits,
        class_log_probs=class_log_probs,
        class_weights=scores.new_tensor([task.calibration.class_weight for task in parts.tasks]),
    )


def _class_gaps(batch: Batch, place: int, scores: Tensor) -> Tensor:
    """Class scores less their maximum, (n, C); -inf for the classes that the expert lacks."""
    columns, known = batch.parts.seen_columns[place], batch.parts.expert_columns[place]
    gaps = scores - scores.amax(1, keepdim=True)
    if len(columns) < len(known):
        # An adopted expert knows classes that the selector has not met, so that stays out.
        columns, gaps = known, scores.new_zeros(scores.shape[0], len(known))
    blank = gaps.new_full((gaps.shape[0], len(batch.parts.classes)), -math.inf)
    return blank.scatter_reduce(1, columns.expand(gaps.shape[0], -1), gaps, "amax")


def _by_class(batch: Batch, log_probs: Tensor, columns: Tensor) -> Tensor:
    """An expert's `log_probs` in their `columns` of (n, C). Two outputs of one class add up."""
    if batch.parts.has_twins:
        apart = columns[:, None] != columns
        log_probs = torch.where(apart, NEVER, log_probs[:, None]).logsumexp(2)
    return spread(log_probs, columns, len(batch.parts.classes))


def _stacked(batch: Batch, by_place: dict[int, Tensor]) -> Tensor:
    """(n, T, C), with zeros for the records that are on no shortlist and so have no weight."""
    blank = torch.zeros_like(next(iter(by_place.values())))
    return torch.stack([by_place.get(place, blank) for place in range(len(batch.parts.tasks))], 1)


def _scaled(gaps: Tensor, temperature: Tensor | float) -> Tensor:
    return (gaps / temperature).clamp_min(NEVER / 1e5)
