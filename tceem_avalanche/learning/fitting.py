"""From an experience's samples and its trained expert to a task record."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from tceem_avalanche.data.concealing import concealed
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.ensemble.routing import PerTask
from tceem_avalanche.ensemble.sketch import sketch
from tceem_avalanche.ensemble.standby import is_plainly_worse, is_unknown
from tceem_avalanche.ensemble.task import Standby, Task
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.errors import TceemError
from tceem_avalanche.experts.architectures import Architecture, OwnExpert
from tceem_avalanche.experts.modules import freeze, logits_of, suited_to
from tceem_avalanche.features.auto import Auto
from tceem_avalanche.features.base import Features, changeable, shared
from tceem_avalanche.learning.selector_fit import fit_selector
from tceem_avalanche.readout import Statistics
from tceem_avalanche.seeding import seeded
from tceem_avalanche.selectors.activations import Activations
from tceem_avalanche.selectors.view import View

#: Class numbers may reach this far, and so much further for each class.
_FREE_NUMBERS, _SPARSITY = 1000, 100
_TRIAL_ROWS = 5000


@dataclass(frozen=True)
class Expert:
    """A trained network, whose outputs stand for `classes`."""

    network: nn.Module
    classes: Tensor
    architecture: Architecture | None = None
    #: On samples that were new to it, if that is known.
    error: float | None = None
    #: How many held-out samples showed that error; 0 if it is only an estimate.
    tested_on: int = 0
    #: Trains another like it on the given samples, for an error that can be believed.
    retrain: Callable[[Samples], nn.Module] | None = None
    #: It was trained elsewhere, on other samples than the task's.
    is_adopted: bool = False

    @property
    def is_callers(self) -> bool:
        return self.architecture is None or isinstance(self.architecture, OwnExpert)

    def error_on(self, samples: Samples) -> float:
        logits = logits_of(self.network, samples)[:, : len(self.classes)]
        return float((self.classes[logits.argmax(1)] != samples.labels).float().mean())


@torch.no_grad()
def fit_task(
    records: TaskSet, name: str, samples: Samples, expert: Expert, seed: int
) -> tuple[Task, TaskSet]:
    """The record of `samples`, and `records` with its parts as they then stand.

    Only parts that pool over tasks differ from before. Nothing that is passed in changes. The
    random numbers come from `seed` and `name` alone, whatever else has been learned.
    """
    logits = logits_of(expert.network, samples.subset(torch.arange(min(len(samples), 8))))
    if not logits.isfinite().all():
        raise TceemError(
            f"The expert of {name!r} gives NaN or infinite outputs: its training diverged, or an "
            "input holds NaN. Lower the learning rate, and check the inputs."
        )
    with seeded(seed, name, "objective"):
        records, network = _revisited(records, samples, expert)
    may_give_way = records.routing.selector.may_give_way and expert.is_callers
    if may_give_way and isinstance(records.features, Auto) and is_unknown(samples):
        records, may_give_way = replace(records, routing=PerTask(Activations())), False
    features, extractor = _features(records, samples, expert.architecture, name, seed)
    shown = samples
    if extractor is not None and records.routing.selector.conceals:
        blurred = concealed(samples.features_of(extractor), samples.labels)
        shown = samples.with_features(extractor, blurred)
    view = View(shown, extractor, [*(task.expert for task in records.tasks), network])
    view.expert_classes = expert.classes
    with seeded(seed, name, "selector"):
        fitted, calibration = fit_selector(records, view, expert.error)
    with seeded(seed, name, "standby"):
        standby = _standby(records, view, expert, calibration.error) if may_give_way else None
    with seeded(seed, name, "sketch"):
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
        statistics=_statistics(records, name, view, expert, features, calibration.error),
        standby=standby,
    )
    return task, replace(records, routing=fitted.routing, features=features)


def with_task(
    records: TaskSet,
    name: str,
    samples: Samples,
    expert: Expert,
    seed: int,
    **about: Any,
) -> TaskSet:
    """`records` and one more. If the name is in use, the new record tops that task up.

    `about` are fields of the record that the caller knows, such as its `origins`.
    """
    task, records = fit_task(records, records.holder(name) or name, samples, expert, seed)
    task = replace(task, **about)
    shape = records.input_shape if records.tasks else samples.shape
    dtype = str(samples.first.dtype).removeprefix("torch.")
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
    records.require_like_earlier(samples)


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
    numbers = torch.tensor(classes, device=samples.device)
    return Expert(network, numbers, architecture, is_adopted=True)


def prepared(
    records: TaskSet, architecture: Architecture, samples: Samples, seed: int
) -> Architecture:
    """`architecture` fitted to the inputs, on a backbone that `records` has if one will do."""
    known = [*records.backbones, *records.features.stages]
    architecture = architecture.borrowing(known).chosen_for(samples).borrowing(known).copy()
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
    records: TaskSet, samples: Samples, architecture: Architecture | None, name: str, seed: int
) -> tuple[Features, Features | None]:
    """What the set keeps as its features from now on, and this task's extractor."""
    features, per_task = records.features, records.routing.per_task
    if not records.tasks and architecture and architecture.features:
        features = features.borrowing(architecture.features.stages)
    if not records.routing.selector.uses_features:
        return features, None
    if not records.tasks:
        with seeded(seed, "features"):
            features = copy.copy(features).prepare(samples)
        features = shared(features, [architecture.features if architecture else None])
    elif not per_task:
        return features, features
    features = changeable(features)
    with seeded(seed, name, "features"):
        extractor = features.for_task(samples)
    # A pooled selector needs one feature space, so it stays with the first task's extractor.
    return features if per_task else extractor, extractor


def _statistics(
    records: TaskSet, name: str, view: View, expert: Expert, features: Features, error: float | None
) -> tuple[tuple[str, Tensor, Statistics], ...]:
    """None unless all tasks share the features, and the samples show every class of the expert."""
    is_shared = view.extractor is features and all(stage.task_local for stage in features.stages)
    if not (records.fusion.uses_readout and is_shared) or len(expert.classes) > len(view.classes):
        return ()
    columns = torch.arange(len(view.classes), device=view.device)
    statistics = Statistics(view.features, view.labels, view.groups, expert.is_adopted)
    if error is not None:  # the selector's, which on a large task has seen more of the rows
        statistics.error = min(statistics.error, error)
    return ((name, columns, statistics),)


def _standby(records: TaskSet, view: View, expert: Expert, error: float | None) -> Standby | None:
    """None where the features make so few errors that no expert could be plainly better."""
    if len(view.classes) > 1 and not is_plainly_worse(error or 0.0, 0.0, math.inf):
        return None
    rest, held_out = view.at_most(_TRIAL_ROWS).split()

    def beats(candidate: Expert) -> bool:
        return is_plainly_worse(error or 0.0, candidate.error_on(held_out), len(held_out))

    is_needed = False
    if expert.tested_on:
        is_needed = is_plainly_worse(error or 0.0, expert.error or 0.0, expert.tested_on)
    elif len(held_out) and expert.retrain and beats(expert):
        # The expert has trained on these, so a second one must confirm it.
        is_needed = beats(Expert(expert.retrain(rest), rest.classes))
    fitted, calibration = fit_selector(replace(records, routing=PerTask(Activations())), view, None)
    assert fitted.in_domain is not None
    return Standby(fitted.in_domain, calibration, is_needed)
