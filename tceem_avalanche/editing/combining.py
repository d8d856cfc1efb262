"""One model from models that were learned apart."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tceem_avalanche.ensemble.class_names import renumbered, with_classes
from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats import input_format as formats
from tceem_avalanche.formats.input_format import input_format
from tceem_avalanche.formats.names import one_spelling
from tceem_avalanche.formats.pad_labels import PAD_CLASSES
from tceem_avalanche.state import state_digest


def combined(models: Mapping[str, TaskSet]) -> TaskSet:
    """The union of copies of the `models`' records. Their keys name them in messages."""
    if len(models) < 2:
        raise TceemError("Give at least two different models to combine.")
    (name, first), *others = models.items()
    for label, model in models.items():
        _require_combinable(model, label, first, name)
    result = _copied(first, [])
    for _, model in others:
        result = _joined(result, _copied(model, result.backbones))
    return result


def _joined(records: TaskSet, more: TaskSet) -> TaskSet:
    shapes = (input_format(one.input_shape, one.preprocessing) for one in (records, more))
    joint = formats.combined(*shapes).preprocessing
    is_alike = more.preprocessing.get("columns") == records.preprocessing.get("columns")
    if not (is_alike or records.has_own_formats):
        raise TceemError(
            "The models read their columns differently, which their selector or features cannot "
            "take. Learn the data into one model."
        )
    records = replace(records, preprocessing=joint)
    if records.class_names:
        records, numbers = with_classes(records, more.class_names)
        more = renumbered(more, [numbers[name] for name in more.class_names])
    spelling = one_spelling([*records.names, *more.names])
    # Models that grew from one ancestor hold some records twice.
    held = {_identity(task) for task in records.tasks}
    named = (replace(t, name=spelling[t.name]) for t in more.tasks)
    for task in named:
        if _identity(task) not in held:
            records = records.extended(task)
    tasks = records.tasks
    for task in filter(lambda task: task.merged, tasks):
        others = {n for t in tasks if t.name != task.name for n in (t.name, *t.merged)}
        if twice := others.intersection(task.merged):
            raise TceemError(
                f"{twice.pop()!r} is in one model, and is a part of the merged domain "
                f"{task.name!r} in another. Forget it in one of them first."
            )
    return records


def _identity(task: Task) -> tuple[Any, ...]:
    state = [task.in_domain, task.calibration, task.adapters, list(task.expert.parameters())]
    return task.name, task.origins, *task.classes.tolist(), state_digest(state)


def _copied(records: TaskSet, backbones: list[Any]) -> TaskSet:
    """A deep copy, which stands on `backbones` where its own are equal to them."""
    known = {backbone.key: backbone for backbone in backbones}
    shared = {id(own): known[own.key] for own in records.backbones if own.key in known}
    return copy.deepcopy(replace(records), shared)


def _require_combinable(model: TaskSet, name: str, first: TaskSet, first_name: str) -> None:
    model.require_trained()
    if not model.routing.per_task:
        raise TceemError(
            f"{name} has the selector {model.routing.name}, which holds all its tasks in one. Only "
            "models with an in-domain model per task, as by default, can be combined."
        )
    model.require_separable()
    ours, theirs = _aspects(model), _aspects(first)
    for aspect, (value, shown) in ours.items():
        if value != theirs[aspect][0]:
            other = theirs[aspect][1]
            detail = f"{shown} against {other}" if shown != other else f"two versions of {shown}"
            raise TceemError(
                f"{name} and {first_name} differ in their {aspect} ({detail}), so they cannot be "
                "combined. Learn them with one release, the same options and one kind of input."
            )


def _aspects(records: TaskSet) -> dict[str, tuple[Any, str]]:
    """What two models must agree in: a value to compare, and its description."""
    features = records.features if records.routing.selector.uses_features else None
    kind = "attack detection" if records.class_names == PAD_CLASSES else "named"
    shown = {
        "type of input": records.input_dtype,
        "classes": kind if records.class_names else "numbered, not named",
        "selector": _settings(records.routing.selector),
        "fusion rule": _settings(records.fusion),
        "objective": _settings(records.objective),
    }
    backbone = features and features.key, _settings(features)
    return {"backbone": backbone, **{aspect: (text, text) for aspect, text in shown.items()}}


def _settings(part: Any) -> str:
    state = getattr(part, "__dict__", {})
    plain = [f"{k}={v}" for k, v in sorted(state.items()) if isinstance(v, int | float | str)]
    return ":".join([type(part).__name__, *plain])
