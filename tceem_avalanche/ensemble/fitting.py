"""From an experience's samples and its trained expert to a task record."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.ensemble.calibration import MIN_HELD_OUT, Calibration
from tceem_avalanche.ensemble.routing import Fitted
from tceem_avalanche.ensemble.sketch import sketch
from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.errors import TceemError
from tceem_avalanche.experts.architectures import Architecture
from tceem_avalanche.experts.modules import freeze, logits_of, suited_to
from tceem_avalanche.features.base import Features, changeable, shared
from tceem_avalanche.seeding import seeded
from tceem_avalanche.selectors.view import View

#: Class numbers may reach this far, and so much further for each class.
_FREE_NUMBERS, _SPARSITY = 1000, 100


@dataclass(frozen=True)
class Expert:
    """A trained network, whose outputs stand for `classes`."""

    network: nn.Module
    classes: Tensor
    architecture: Architecture | None = None
    #: On samples that were new to it, if that is known.
    error: float | None = None


def task_seed(records: TaskSet, name: str, seed: int) -> tuple[int | str, ...]:
    """What fixes the random numbers of the next record of this name, whatever else is learned."""
    earlier = sum(task.name == name for task in records.tasks)
    return (seed, name, earlier) if earlier else (seed, name)


@torch.no_grad()
def fit_task(
    records: TaskSet, name: str, samples: Samples, expert: Expert, seed: int
) -> tuple[Task, TaskSet]:
    """The record of `samples`, and `records` with its parts as they then stand.

    Only parts that pool over tasks differ from before. Nothing that is passed in changes.
    """
    key = task_seed(records, name, seed)
    logits = logits_of(expert.network, samples.subset(torch.arange(min(len(samples), 8))))
    if not logits.isfinite().all():
        raise TceemError(
            f"The expert of {name!r} gives NaN or infinite outputs: its training diverged, or an "
            "input holds NaN. Lower the learning rate, and check the inputs."
        )
    with seeded(*key, "objective"):
        records, network = _revisited(records, samples, expert)
    features, extractor = _features(records, samples, expert.architecture, key)
    view = View(samples, extractor, [*(task.expert for task in records.tasks), network])
    view.expert_classes = expert.classes
    with seeded(*key, "selector"):
        fitted = records.routing.fit(view)
        calibration = _calibrate(records, fitted, view, expert.error)
    with seeded(*key, "sketch"):
        sketches = sketch(samples, expert.architecture)
    task = Task(
        name=name,
        size=len(samples),
        expert=network,
        architecture=expert.architecture,
        classes=expert.classes,
        outputs=logits.shape[1],
        seen=samples.classes,
        extractor=extractor,
        in_domain=fitted.in_domain,
        calibration=calibration,
        sketches=sketches,
    )
    return task, replace(records, routing=fitted.routing, features=features)


def with_task(
    records: TaskSet, name: str, samples: Samples, expert: Expert, seed: int, origin: str = ""
) -> TaskSet:
    """`records` and one more. If the name is in use, the new record tops that task up."""
    task, records = fit_task(records, records.holder(name) or name, samples, expert, seed)
    first, task = samples.first, replace(task, origins=(origin,) * bool(origin))
    shape, dtype = tuple(first.shape), str(first.dtype).removeprefix("torch.")
    return replace(records, tasks=(*records.tasks, task), input_shape=shape, input_dtype=dtype)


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
    records.require_like_earlier(samples.first)


def adopted(
    network: nn.Module,
    samples: Samples,
    classes: Sequence[int] | None,
    architecture: Architecture | None = None,
) -> Expert:
    """An expert that was trained elsewhere. By default its outputs are the classes 0, 1, 2..."""
    network = suited_to(freeze(network.to(samples.device)), samples)
    outputs = logits_of(network, Samples(samples.first[None])).shape[1]
    classes = list(range(outputs) if classes is None else classes)
    if len(set(classes)) != outputs or len(classes) != outputs or min(classes) < 0:
        raise TceemError(f"The expert has {outputs} outputs; give as many different classes.")
    if strangers := set(samples.classes.tolist()) - set(classes):
        raise TceemError(
            f"The data has the classes {sorted(strangers)}, for which the expert has no output. "
            "Say which class each output stands for, with classes."
        )
    return Expert(network, torch.tensor(classes, device=samples.device), architecture)


def prepared(
    records: TaskSet, architecture: Architecture, samples: Samples, seed: int
) -> Architecture:
    """`architecture` fitted to the inputs, on a backbone that `records` has if one will do."""
    architecture = architecture.chosen_for(samples).copy()
    if architecture.features is not None:
        architecture.features = architecture.features.borrowing(records.backbones)
    with seeded(seed, "features"):
        architecture = architecture.prepare(samples)
    if architecture.features is not None:
        architecture.features = shared(architecture.features, records.backbones)
    return architecture


def _revisited(records: TaskSet, samples: Samples, expert: Expert) -> tuple[TaskSet, nn.Module]:
    """The records and the new expert, after an objective that learns from other tasks."""
    if (objective := copy.copy(records.objective)) is None:
        return records, expert.network
    view = View(samples, None, [*(task.expert for task in records.tasks), expert.network])
    *earlier, network = objective.revisit(view, [t.classes for t in (*records.tasks, expert)])  # type: ignore[attr-defined]
    tasks = tuple(replace(t, expert=e) for t, e in zip(records.tasks, earlier, strict=True))
    return replace(records, objective=objective, tasks=tasks), network


def _features(
    records: TaskSet, samples: Samples, architecture: Architecture | None, key: tuple[object, ...]
) -> tuple[Features, Features | None]:
    """What the set keeps as its features from now on, and this task's extractor."""
    features, per_task = records.features, records.routing.per_task
    if not records.routing.selector.uses_features:
        return features, None
    if not records.tasks:
        with seeded(key[0], "features"):
            features = copy.copy(features).prepare(samples)
        features = shared(features, [architecture.features if architecture else None])
    elif not per_task:
        return features, features
    features = changeable(features)
    with seeded(*key, "features"):
        extractor = features.for_task(samples)
    # A pooled selector needs one feature space, so it stays with the first task's extractor.
    return features if per_task else extractor, extractor


def _calibrate(
    records: TaskSet, fitted: Fitted, samples: View, expert_error: float | None
) -> Calibration:
    """Score the task's held-out part with a copy of the selector that has not seen it."""
    routing, classes = records.routing, samples.classes
    rest, held_out = samples.split()
    if len(held_out) < MIN_HELD_OUT:  # nothing to calibrate on, but a faulty selector must fail
        routing.newest(fitted, records.tasks, samples.unlabelled(), len(classes))
        return Calibration()
    trial = fitted if rest is samples else routing.trial(fitted, rest, held_out)
    scores, by_class = routing.newest(trial, records.tasks, held_out.unlabelled(), len(classes))
    targets = torch.searchsorted(classes, held_out.labels)
    return Calibration.fit(scores[:, 0], by_class[0] if by_class else None, targets, expert_error)
