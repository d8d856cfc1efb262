"""Measuring a record on samples that it has not learned from."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tceem_avalanche.ensemble.routing import Fitted
from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.experts.modules import logits_of
from tceem_avalanche.inference.batch import Batch
from tceem_avalanche.inference.derived import derived
from tceem_avalanche.inference.mean import heard
from tceem_avalanche.inference.predicting import predict
from tceem_avalanche.learning.folds import first_fold
from tceem_avalanche.readout import Statistics
from tceem_avalanche.selectors.view import View

_SHARPNESS = torch.logspace(-1, 1, 21).tolist()


def measured(records: TaskSet, task: Task, samples: View, expert: nn.Module, trial: Fitted) -> Task:
    """`task` with its held-out figures, from a twin that has not seen the first fold.

    The twin answers alone, so the figures depend on no other task. `expert` and `trial` are its
    expert and its selector.
    """
    rest, held_out = first_fold(samples)
    if not len(held_out):
        return task
    twin, share = replace(task, expert=expert, in_domain=trial.in_domain), None
    if task.statistics and rest is not samples:
        name, columns, _ = task.statistics[0]
        kept = Statistics(rest.features, rest.labels, rest.groups)
        twin = replace(twin, statistics=((name, columns, kept),))
    alone = replace(records, tasks=(twin,))
    # A pooled selector holds other tasks too, and tuned features have seen the held-out samples.
    is_tuned = task.extractor is not None and not records.features.is_fixed
    if is_tuned or not records.routing.per_task:
        found = task.classes[logits_of(expert, held_out)[:, : len(task.classes)].argmax(1)]
    elif (parts := derived(alone)).has_readout:
        batch = Batch(alone, parts, held_out.unlabelled())
        others, experts, usual = heard(batch, torch.ones_like(batch.scores))
        targets = torch.searchsorted(parts.classes, held_out.labels.contiguous())
        share = expert_share(experts, others, targets, float(usual[0]))
        found = parts.classes[others.lerp(experts, share).argmax(1)]
    else:
        found = predict(alone, held_out).labels
    accuracy = float((found == held_out.labels).float().mean())
    return replace(task, held_out=len(held_out), held_out_accuracy=accuracy, expert_share=share)


def expert_share(experts: Tensor, others: Tensor, targets: Tensor, usual: float) -> float:
    """The probability that `experts` are the better opinion, from the prior probability `usual`.

    This is Bayesian model averaging: each nat of loss that the expert saves on the held-out
    samples, whose columns are `targets`, multiplies its odds by e. A mean is less sure than it is
    right, so `others` are judged at their best temperature: being bold earns the expert nothing.
    One standard error is taken off, so that an odd sample decides nothing.
    """

    def losses(probabilities: Tensor, sharpness: float = 1.0) -> Tensor:
        logits = sharpness * probabilities.clamp_min(1e-6).log()
        return F.cross_entropy(logits, targets, reduction="none")

    saved = min((losses(others, one) for one in _SHARPNESS), key=Tensor.sum) - losses(experts)
    evidence = F.softshrink(saved.sum(), float(saved.std(correction=0)) * len(saved) ** 0.5)
    return float((evidence + math.log(usual / (1 - usual))).sigmoid())
