"""From an experience's samples and its trained expert to a task record."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.errors import TceemError
from tceem_avalanche.experts.modules import logits_of
from tceem_avalanche.learning.experts import Expert
from tceem_avalanche.learning.fallback import fit_fallback
from tceem_avalanche.learning.folds import first_fold
from tceem_avalanche.learning.summary import Summary, summary_of
from tceem_avalanche.learning.trial import measured
from tceem_avalanche.seeding import seeded
from tceem_avalanche.selectors.view import View

#: Class numbers may reach this far, and so much further for each class.
_FREE_NUMBERS, _SPARSITY = 1000, 100


@torch.no_grad()
def with_task(
    records: TaskSet,
    name: str,
    samples: Samples,
    expert: Expert,
    seed: int,
    about: dict[str, Any] | None = None,
    ahead: Callable[[], Summary] | None = None,
) -> TaskSet:
    """`records` and that of `samples`. If the name is in use, the new record tops that task up.

    Only parts that pool over tasks differ from before. Nothing that is passed in changes. The
    random numbers come from `seed` and `name` alone, whatever else has been learned. `about` are
    fields of the record that the caller knows, such as its `origins`. `ahead` gives its summary,
    if that has been begun already.
    """
    name, outputs = records.holder(name) or name, _outputs(expert, samples, name)
    with seeded(seed, name, "objective"):
        records, network = _revisited(records, samples, expert)
    expert = replace(expert, network=network)
    summary = ahead() if ahead else summary_of(records, name, samples, expert, seed, about or {})
    records, selector, tested = summary.records, summary.selector, expert.tested
    view = summary.view.using(summary.view.extractor, [*summary.view.experts[:-1], network])
    with seeded(seed, name, "fallback"):
        error = selector.calibration.error
        fallback = fit_fallback(records, view, expert, error) if summary.may_give_way else None
    own_error = expert.error if tested is None else expert.error_on(first_fold(view)[1], tested)
    calibration = selector.calibration.beside(own_error, selector.held_out)
    task = replace(
        summary.task, expert=network, outputs=outputs, calibration=calibration, fallback=fallback
    )
    if tested is not None:
        task = measured(summary, task, view, tested)
    return records.extended(replace(task, expert_share=1.0) if expert.is_adopted else task)


def require_learnable(records: TaskSet, name: str, samples: Samples, classes: int = 0) -> None:
    """`classes` is how many the stream has in all, if that is known."""
    if len(samples) == 0:
        raise TceemError(f"The experience {name!r} is empty. Give it samples, or leave it out.")
    labels = samples.labels
    if labels.ndim != 1:
        raise TceemError(
            f"The labels of {name!r} have the shape {tuple(labels.shape[1:])}. Multi-label and "
            "one-hot targets are not supported: give each sample one class number."
        )
    if labels.is_floating_point() or labels.min() < 0:
        raise TceemError(f"The labels of {name!r} must be class numbers: 0, 1, 2 and so on.")
    known = torch.cat([samples.classes, *(task.classes for task in records.tasks)]).unique()
    if int(known[-1]) >= _FREE_NUMBERS + _SPARSITY * max(
        classes, len(known), len(records.class_names)
    ):
        raise TceemError(
            f"{name!r} has the class number {int(known[-1]):,}, but only {len(known)} classes are "
            "in use, and the output has a column for every number up to the largest. Number the "
            "classes 0, 1, 2 and so on."
        )
    if not (samples.table and records.has_own_formats and all(t.table for t in records.tasks)):
        records.require_like_earlier(samples)


def _outputs(expert: Expert, samples: Samples, name: str) -> int:
    logits = logits_of(expert.network, samples.subset(torch.arange(min(len(samples), 8))))
    if not logits.isfinite().all():
        raise TceemError(
            f"The expert of {name!r} gives NaN or infinite outputs: its training diverged, or an "
            "input holds NaN. Lower the learning rate, and check the inputs."
        )
    return logits.shape[1]


def _revisited(records: TaskSet, samples: Samples, expert: Expert) -> tuple[TaskSet, nn.Module]:
    """The records and the new expert, after an objective that learns from other tasks."""
    if (objective := copy.copy(records.objective)) is None:
        return records, expert.network
    view = View(samples, None, [*(task.expert for task in records.tasks), expert.network])
    *earlier, network = objective.revisit(view, [t.classes for t in (*records.tasks, expert)])  # type: ignore[attr-defined]
    tasks = tuple(replace(t, expert=e) for t, e in zip(records.tasks, earlier, strict=True))
    return replace(records, objective=objective, tasks=tasks), network
