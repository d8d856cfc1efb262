"""Measuring a record on samples that it has not learned from."""

from dataclasses import replace

import torch
from torch import Tensor

from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.inference.batch import Batch
from tceem_avalanche.inference.derived import derived
from tceem_avalanche.inference.mean import heard
from tceem_avalanche.inference.predicting import answered
from tceem_avalanche.learning.folds import first_fold
from tceem_avalanche.learning.summary import Summary
from tceem_avalanche.selectors.score_maps import best_temperature
from tceem_avalanche.selectors.view import View

_LEAST = 1e-6
#: So many shares from 0 to 1 are tried.
_STEPS = 200


class _Tested(Batch):
    """Held-out samples before one record, whose expert has given its `logits` for them already."""

    def __init__(self, records: TaskSet, samples: View, logits: Tensor) -> None:
        super().__init__(records, derived(records), samples.unlabelled())
        self.logits = logits

    def expert_logits(self, wanted: Tensor) -> dict[int, Tensor]:
        return {0: self.logits * wanted}


def measured(summary: Summary, task: Task, samples: View, logits: Tensor) -> Task:
    """`task` with its held-out figures, from a twin that has not seen the first fold.

    The twin answers alone, so the figures depend on no other task. `logits` are its expert's for
    that fold.
    """
    held_out, logits = first_fold(samples)[1], logits[:, : len(task.classes)]
    records, twin = summary.records, replace(task, in_domain=summary.selector.trial.in_domain)
    alone = replace(records, tasks=(twin,))
    # A pooled selector holds other tasks too, and tuned features have seen the held-out samples.
    is_tuned = task.extractor is not None and not records.features.is_fixed
    if is_tuned or not records.routing.per_task:
        found = task.classes[logits.argmax(1)]
    elif (parts := derived(alone)).has_readout:
        parts.readout = summary.trial_readout
        batch = _Tested(alone, held_out, logits)
        others, experts, usual = heard(batch, torch.ones_like(batch.scores))
        targets = torch.searchsorted(parts.classes, held_out.labels.contiguous())
        # Alone, a record knows less than it will among others. So it may only sharpen the mean.
        logs, weights = others.clamp_min(_LEAST).log(), held_out.weights
        temperature = min(1.0, best_temperature([logs], [targets], 1.0, weights))
        others = (logs / temperature).softmax(1)
        share = expert_share(experts, others, targets, float(usual[0]), weights)
        task = replace(task, expert_share=share, temperature=temperature)
        found = parts.classes[others.lerp(experts, share).argmax(1)]
    else:
        found = answered(_Tested(alone, held_out, logits)).labels
    accuracy = float((found == held_out.labels).float().mean())
    return replace(task, held_out=len(held_out), held_out_accuracy=accuracy)


def expert_share(
    experts: Tensor, others: Tensor, targets: Tensor, usual: float, weights: Tensor | None = None
) -> float:
    """The expected share of `experts` in a mixture with `others`, given the held-out samples.

    Their columns are `targets`. Before any sample, all ways to weigh the opinions are equally
    likely, which gives the experts the share `usual` on average.
    """
    shares = (torch.arange(_STEPS, device=targets.device) + 0.5) / _STEPS
    own, rest = (p.gather(1, targets[:, None]).clamp_min(_LEAST) for p in (experts, others))
    logs = rest.lerp(own, shares).log()
    logs = logs if weights is None else logs * (weights / weights.mean())[:, None]
    prior = (1 / usual - 2) * (1 - shares).log()  # the density of Beta(1, 1 / usual - 1)
    return float((prior + logs.sum(0)).softmax(0) @ shares)
