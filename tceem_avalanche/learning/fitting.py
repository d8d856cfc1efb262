"""From an experience's samples and its trained expert to a task record."""

import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from tceem_avalanche import defaults
from tceem_avalanche.data.concealing import LEAST_ROWS, concealed
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.ensemble.missing import tamed
from tceem_avalanche.ensemble.routing import PerTask
from tceem_avalanche.ensemble.sketch import sketch
from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.errors import TceemError
from tceem_avalanche.experts.adapters import adaptable_backbone
from tceem_avalanche.experts.architectures import Architecture, NoExpert
from tceem_avalanche.experts.modules import logits_of
from tceem_avalanche.features.auto import Auto
from tceem_avalanche.features.base import Features, changeable, shared
from tceem_avalanche.features.pixels import Pixels
from tceem_avalanche.formats.tables.cell_values import column_starts
from tceem_avalanche.formats.tables.table_format import TableFormat
from tceem_avalanche.inference.adapted import AdaptedBackbone
from tceem_avalanche.learning.experts import Expert
from tceem_avalanche.learning.fallback import fit_fallback, is_unknown
from tceem_avalanche.learning.folds import first_fold
from tceem_avalanche.learning.selector_fit import fit_selector
from tceem_avalanche.learning.trial import measured
from tceem_avalanche.readout import Statistics
from tceem_avalanche.readout.histograms import Histograms
from tceem_avalanche.seeding import seeded
from tceem_avalanche.selectors.activations import Activations
from tceem_avalanche.selectors.view import View
from tceem_avalanche.state import convert_tensors

#: Class numbers may reach this far, and so much further for each class.
_FREE_NUMBERS, _SPARSITY = 1000, 100
#: From this size on, the held-out samples would add next to nothing, so one fit serves.
_FITTED_ONCE = 10_000
#: More rows of a table than this would not improve its summaries.
_TABLE_ROWS = 40_000


@torch.no_grad()
def with_task(
    records: TaskSet, name: str, samples: Samples, expert: Expert, seed: int, **about: Any
) -> TaskSet:
    """`records` and that of `samples`. If the name is in use, the new record tops that task up.

    Only parts that pool over tasks differ from before. Nothing that is passed in changes. The
    random numbers come from `seed` and `name` alone, whatever else has been learned. `about` are
    fields of the record that the caller knows, such as its `origins`.
    """
    name, outputs = records.holder(name) or name, _outputs(expert, samples, name)
    with seeded(seed, name, "objective"):
        records, network = _revisited(records, samples, expert)
    may_give_way = records.routing.selector.may_give_way and expert.is_callers
    if may_give_way and isinstance(records.features, Auto) and is_unknown(samples):
        records, may_give_way = replace(records, routing=PerTask(Activations())), False
    features, extractor = _features(records, samples, expert.architecture, name, seed)
    # All tasks must share the features, and the samples must show every class of the expert.
    is_shared = extractor is features and all(stage.task_local for stage in features.stages)
    is_whole = len(expert.classes) == len(samples.classes)
    has_statistics = records.fusion.uses_readout and is_shared and is_whole
    reads_features = has_statistics and _reads(expert.architecture, features, samples)
    shown = _summarised(samples, extractor, reads_features) if has_statistics else samples
    if extractor is not None and (has_statistics or records.routing.selector.conceals):
        shown = shown.with_features(
            extractor, concealed(shown.features_of(extractor), shown.labels)
        )
    view = View(shown, extractor, [*(task.expert for task in records.tasks), network])
    view.expert_classes = expert.classes
    with seeded(seed, name, "selector"):
        frozen = adaptable_backbone(expert.architecture) if expert.adapters else None
        backbones = [AdaptedBackbone(frozen, expert.adapters)] if frozen else []
        tested = expert.tested
        own_error = expert.error if tested is None else expert.error_on(first_fold(view)[1], tested)
        selector = fit_selector(records, view, own_error, backbones)
    with seeded(seed, name, "fallback"):
        error = selector.calibration.error
        fallback = fit_fallback(records, view, expert, error) if may_give_way else None
    statistics = Statistics(view.features, view.labels, view.groups) if has_statistics else None
    with seeded(seed, name, "sketch"):
        sketches: list[Any] = (
            [statistics] if reads_features else sketch(samples, expert.architecture)
        )
    columns = torch.arange(len(samples.classes), device=samples.device)
    task = Task(
        name=name,
        size=len(samples),
        expert=network,
        architecture=expert.architecture,
        classes=expert.classes,
        outputs=outputs,
        seen=samples.classes,
        class_counts=_class_counts(samples),
        extractor=extractor,
        in_domain=selector.fitted.in_domain,
        calibration=selector.calibration,
        sketches=sketches,
        is_adopted=expert.is_adopted,
        statistics=((name, columns, statistics),) if statistics else (),
        fallback=fallback,
        adapters=expert.adapters,
        table=samples.table,
        histograms=_histograms(shown) if statistics and samples.table else (),
        **about,
    )
    records = replace(
        records,
        routing=selector.fitted.routing,
        features=features,
        input_shape=records.input_shape if records.tasks else samples.shape,
        input_dtype=str(samples.first.dtype).removeprefix("torch."),
    )
    if tested is not None:
        task = measured(records, task, view, tested, selector.trial)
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


def _class_counts(samples: Samples) -> Tensor:
    """Weights are scaled to a mean of 1, since smoothing goes by the number of samples."""
    counts = samples.labels.unique(return_inverse=True)[1].bincount(samples.weights).float()
    return counts * (len(samples) / counts.sum())


def _summarised(samples: Samples, extractor: Features | None, has_features: bool) -> Samples:
    """The samples of which the selector and the statistics are both taken.

    Unless the expert `has_features` computed already, only these samples pass the `extractor`.
    """
    if len(samples) >= _FITTED_ONCE and samples.held_out is None:
        samples, held_out = samples.split()
        samples.held_out = held_out
    tested = samples.held_out
    if samples.table and type(extractor) is Pixels:
        some = samples.at_most(_TABLE_ROWS)
        some = some.with_inputs(tamed(some.inputs), Samples(some.as_given.inputs))
        some.held_out = tested and tested.with_inputs(tested.inputs, tested.as_given)
        return some
    some = samples.at_most(defaults.CLASS_ROWS * len(samples.classes))
    if tested is None or some is samples:
        return samples
    if not has_features:
        some, tested = some.detached(), tested.detached()
    some.held_out = tested
    return some


def _histograms(samples: Samples) -> tuple[Histograms, ...]:
    rows, labels = samples.as_given.inputs.cpu(), samples.labels.cpu()
    if len(rows.nan_to_num().unique(dim=0) if len(rows) < 100 else rows) < LEAST_ROWS:
        return ()
    assert samples.table
    summary = Histograms(rows, labels, *column_starts(TableFormat(**samples.table)))
    convert_tensors(summary, lambda tensor: tensor.to(samples.device))
    return (summary,)


def _reads(architecture: Architecture | None, features: Features, samples: Samples) -> bool:
    """Whether the part of an expert that merging trains reads just these `features`."""
    if architecture and architecture.features:
        return architecture.features.key == features.key
    is_plain = type(features) is Pixels and samples.first.is_floating_point()
    return is_plain and not isinstance(architecture, NoExpert)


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
