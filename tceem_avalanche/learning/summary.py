"""The part of a record that describes the samples: the in-domain model and the statistics."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from tceem_avalanche import defaults
from tceem_avalanche.data.concealing import LEAST_ROWS, concealed
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.ensemble.missing import tamed
from tceem_avalanche.ensemble.routing import PerTask
from tceem_avalanche.ensemble.sketch import sketch
from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.experts.adapters import adaptable_backbone
from tceem_avalanche.experts.architectures import Architecture, NoExpert
from tceem_avalanche.features.auto import Auto
from tceem_avalanche.features.base import Features, changeable, shared
from tceem_avalanche.features.pixels import Pixels
from tceem_avalanche.formats.tables.cell_values import column_starts
from tceem_avalanche.formats.tables.table_format import TableFormat
from tceem_avalanche.inference.adapted import AdaptedBackbone
from tceem_avalanche.learning.experts import Expert
from tceem_avalanche.learning.fallback import is_unknown
from tceem_avalanche.learning.folds import first_fold
from tceem_avalanche.learning.selector_fit import SelectorFit, fit_selector
from tceem_avalanche.readout import Readout, Statistics
from tceem_avalanche.readout.histograms import Histograms
from tceem_avalanche.seeding import seeded
from tceem_avalanche.selectors.activations import Activations
from tceem_avalanche.selectors.view import View
from tceem_avalanche.state import convert_tensors

#: From this size on, the held-out samples would add next to nothing, so one fit serves.
_FITTED_ONCE = 10_000
#: More rows of a table than this would not improve its summaries.
_TABLE_ROWS = 40_000


@dataclass(frozen=True)
class Summary:
    """A record before its expert has been judged."""

    #: The set that it will join, with the selector and the features as they are from then on.
    records: TaskSet
    task: Task
    #: The samples that it was taken of.
    view: View
    selector: SelectorFit
    #: Whether the expert's activations may take the selector's place.
    may_give_way: bool

    @cached_property
    def trial_readout(self) -> Readout:
        """Of this record alone, without the first fold."""
        (name, _, kept), rest = self.task.statistics[0], first_fold(self.view)[0]
        if rest is not self.view:
            kept = Statistics(rest.features, rest.labels, rest.groups)
        return Readout([[(name, self.task.seen, kept)]])


def summary_of(
    records: TaskSet, name: str, samples: Samples, expert: Expert, seed: int, about: dict[str, Any]
) -> Summary:
    """The `expert`'s network is run only by a selector that reads its outputs."""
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
    view = View(shown, extractor, [*(task.expert for task in records.tasks), expert.network])
    view.expert_classes = expert.classes
    with seeded(seed, name, "selector"):
        frozen = adaptable_backbone(expert.architecture) if expert.adapters else None
        backbones = [AdaptedBackbone(frozen, expert.adapters)] if frozen else []
        selector = fit_selector(records, view, backbones)
    statistics = Statistics(view.features, view.labels, view.groups) if has_statistics else None
    with seeded(seed, name, "sketch"):
        sketches: list[Any] = (
            [statistics] if reads_features else sketch(samples, expert.architecture)
        )
    columns = torch.arange(len(samples.classes), device=samples.device)
    task = Task(
        name=name,
        size=len(samples),
        expert=expert.network,
        architecture=expert.architecture,
        classes=expert.classes,
        outputs=len(expert.classes),
        seen=samples.classes,
        class_counts=_class_counts(samples),
        extractor=extractor,
        in_domain=selector.fitted.in_domain,
        calibration=selector.calibration,
        sketches=sketches,
        is_adopted=expert.is_adopted,
        statistics=((name, columns, statistics),) if statistics else (),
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
    return Summary(records, task, view, selector, may_give_way)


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
