"""Adding a task to an ensemble and taking one out. A failure leaves the ensemble as it was."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.ensemble.calibration import MIN_HELD_OUT, Calibration
from tceem_avalanche.ensemble.class_names import drop_unused_classes
from tceem_avalanche.ensemble.task import Task, sketch
from tceem_avalanche.errors import TceemError
from tceem_avalanche.experts.architectures import Architecture
from tceem_avalanche.experts.modules import freeze
from tceem_avalanche.features.base import Features, changeable, shared
from tceem_avalanche.seeding import seeded
from tceem_avalanche.selectors.base import Selector
from tceem_avalanche.selectors.contract import read_selector
from tceem_avalanche.selectors.per_task import PerTask

if TYPE_CHECKING:
    from tceem_avalanche.ensemble.model import ExpertEnsemble


def require_new_task(ensemble: "ExpertEnsemble", name: str, samples: Samples) -> None:
    if len(samples) == 0:
        raise TceemError(f"The experience {name!r} is empty. Give it samples, or leave it out.")
    if ensemble.position(name) is not None:
        raise TceemError(f"There is a task {name!r} already. Use another name, or forget it first.")
    labels = samples.labels
    if labels.ndim != 1 or labels.is_floating_point() or labels.min() < 0:
        raise TceemError(f"The labels of {name!r} must be class numbers: 0, 1, 2 and so on.")
    ensemble.require_like_earlier(samples.first)


@torch.no_grad()
def add_task(
    ensemble: "ExpertEnsemble",
    name: str,
    expert: nn.Module,
    samples: Samples,
    classes: Tensor,
    architecture: Architecture | None,
    seed: int,
    expert_error: float | None = None,
) -> None:
    """Freeze `expert`, whose outputs stand for `classes`, and teach the selector its task."""
    experts = [*ensemble.experts, freeze(expert)]
    probe = samples.subset(torch.arange(min(len(samples), 8)))
    logits = probe.logits_of(expert)
    if not logits.isfinite().all():
        raise TceemError(
            f"The expert of {name!r} gives NaN or infinite outputs: its training diverged, or an "
            "input holds NaN. Lower the learning rate, and check the inputs."
        )
    objective = copy.copy(ensemble.objective)
    if objective is not None:
        with seeded(seed, name, "objective"):
            every = [*(task.classes for task in ensemble.tasks), classes]
            experts = objective.revisit(samples.using(None, experts), every)
    features, extractor = _features(ensemble, name, samples, architecture, seed)
    samples = samples.using(extractor, experts)
    samples.expert_classes = classes
    with seeded(seed, name, "selector"):
        selector = _fitted(ensemble.selector, samples)
        calibration = _calibrate(ensemble, selector, samples, expert_error)
    with seeded(seed, name, "sketch"):
        sketches = sketch(samples, architecture)
    seen, outputs = samples.classes, logits.shape[1]
    task = Task(name, classes, seen, len(samples), calibration, architecture, outputs, sketches)

    ensemble.selector, ensemble.features, ensemble.objective = selector, features, objective
    ensemble.experts, ensemble.tasks = nn.ModuleList(experts).eval(), [*ensemble.tasks, task]
    ensemble.input_shape = tuple(probe.first.shape)
    ensemble.input_dtype = str(probe.first.dtype).removeprefix("torch.")


def adopt(
    ensemble: "ExpertEnsemble",
    name: str,
    expert: nn.Module,
    samples: Samples,
    classes: Sequence[int] | None,
    seed: int,
    architecture: Architecture | None = None,
) -> None:
    require_new_task(ensemble, name, samples)
    expert = freeze(expert.to(ensemble.device))
    outputs = Samples(samples.first[None]).logits_of(expert).shape[1]
    classes = list(range(outputs) if classes is None else classes)
    if len(set(classes)) != outputs or len(classes) != outputs or min(classes) < 0:
        raise TceemError(f"The expert has {outputs} outputs; give as many different classes.")
    if strangers := set(samples.classes.tolist()) - set(classes):
        raise TceemError(
            f"The data has the classes {sorted(strangers)}, for which the expert has no output. "
            "Say which class each output stands for, with classes."
        )
    numbers = torch.tensor(classes, device=ensemble.device)
    add_task(ensemble, name, expert, samples, numbers, architecture, seed)


def require_separable(ensemble: "ExpertEnsemble") -> None:
    """Refuse if a part other than the selector has mixed the tasks' data."""
    features = ensemble.features if ensemble.selector.uses_features else None
    backbones = [task.architecture.features for task in ensemble.tasks if task.architecture]
    for part in (ensemble.objective, features, getattr(features, "base", None), *backbones):
        if part is not None and not part.task_local:
            raise TceemError(
                f"{type(part).__name__} mixes the data of all tasks, so one task cannot be taken "
                "out again. Train anew without it."
            )


def forget(ensemble: "ExpertEnsemble", name: str) -> None:
    (position,) = ensemble.positions([name])
    if name != (holder := ensemble.tasks[position].name):
        raise TceemError(f"{name!r} was merged into {holder!r}, which can only go as a whole.")
    require_separable(ensemble)
    kept = [task for task in range(len(ensemble.tasks)) if task != position]
    selector = ensemble.selector.copy()
    selector.keep(kept)
    ensemble.selector = selector
    ensemble.experts = nn.ModuleList(ensemble.experts[task] for task in kept)
    ensemble.tasks = [ensemble.tasks[task] for task in kept]
    drop_unused_classes(ensemble)


def prepared(
    ensemble: "ExpertEnsemble", architecture: Architecture, samples: Samples
) -> Architecture:
    """`architecture` fitted to the inputs, on a backbone that the ensemble has if one is equal."""
    architecture = architecture.chosen_for(samples).prepare(samples)
    if architecture.features is not None and ensemble.tasks:
        known = [task.architecture.features for task in ensemble.tasks if task.architecture]
        known += [ensemble.features] * ensemble.selector.uses_features
        architecture.features = shared(architecture.features, known)
    return architecture


def _features(
    ensemble: "ExpertEnsemble",
    name: str,
    samples: Samples,
    architecture: Architecture | None,
    seed: int,
) -> tuple[Features, Features | None]:
    """What the ensemble keeps as its features from now on, and this task's extractor."""
    features = ensemble.features
    if not ensemble.selector.uses_features:
        return features, None
    per_task = isinstance(ensemble.selector, PerTask)
    if not ensemble.tasks:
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


def _fitted(selector: Selector, samples: Samples) -> Selector:
    selector = selector.copy()
    selector.add_task(samples)
    return selector


def _calibrate(
    ensemble: "ExpertEnsemble", fitted: Selector, samples: Samples, expert_error: float | None
) -> Calibration:
    """Score the task's held-out part with a copy of the selector that has not seen it."""
    rest, held_out = samples.split()
    is_small = len(held_out) < MIN_HELD_OUT
    trial, widths = fitted, [*(len(task.seen) for task in ensemble.tasks), len(samples.classes)]
    if is_small:  # nothing to calibrate on, but a faulty selector must still fail here
        held_out = samples
    elif rest is not samples:
        trial = fitted.without(held_out, samples.classes) or _fitted(ensemble.selector, rest)
    view = held_out.unlabelled()
    if isinstance(trial, PerTask):
        trial, widths = trial.copy(), widths[-1:]
        trial.keep([-1])
        view = view.using(samples.extractor, samples.experts[-1:])
    scores, class_scores = read_selector(trial, view, widths)
    if is_small:
        return Calibration()
    targets = torch.searchsorted(samples.classes, held_out.labels)
    own_classes = class_scores[-1] if class_scores else None
    return Calibration.fit(scores[:, -1], own_classes, targets, expert_error)
