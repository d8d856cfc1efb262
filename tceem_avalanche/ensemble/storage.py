"""A set of task records as the components of a model file, and back."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, replace
from os import PathLike
from typing import Any

import torch
from torch import Tensor, nn

from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.errors import TceemError
from tceem_avalanche.experts.modules import as_one, freeze, members_of, reading_floats, reads_floats
from tceem_avalanche.formats.model_file import container
from tceem_avalanche.readout import Readout
from tceem_avalanche.seeding import seeded
from tceem_avalanche.state import Component

type ExpertFactory = Callable[[int], nn.Module]
type ExpertFactories = ExpertFactory | Mapping[str, ExpertFactory] | None


def save(records: TaskSet, readout: Readout | None, path: str | PathLike[str]) -> None:
    state = {field.name: getattr(records, field.name) for field in fields(records)}
    state["tasks"] = tuple(replace(task, expert=_weights(task.expert)) for task in records.tasks)
    state["readout"] = readout
    container.write(path, state)


def load(
    path: str | PathLike[str], factories: ExpertFactories, plugins: Iterable[type[Component]]
) -> tuple[TaskSet, Readout | None]:
    with seeded("load"):  # building networks must not use up the caller's random numbers
        state = container.read(path, plugins)
        tasks = [replace(task, expert=_rebuilt(task, factories)) for task in state["tasks"]]
    for task, stored in zip(tasks, state["tasks"], strict=True):
        _require_kept(task, stored.expert)
    readout = state.pop("readout")
    return TaskSet(**{**state, "tasks": tuple(tasks)}), readout


def _weights(expert: nn.Module) -> Any:
    """What stands for an expert in the file."""
    members = members_of(expert)
    return {
        "members": [dict(member.state_dict()) for member in members],
        "as_floats": reads_floats(members[0]),
    }


def _rebuilt(task: Task, factories: ExpertFactories) -> nn.Module:
    stored: Any = task.expert
    members = [_member(task, weights, factories) for weights in stored["members"]]
    return freeze(as_one(list(map(reading_floats, members)) if stored["as_floats"] else members))


def _member(task: Task, weights: dict[str, Tensor], factories: ExpertFactories) -> nn.Module:
    factory = factories.get(task.name) if isinstance(factories, Mapping) else factories
    if task.architecture is not None:
        expert = task.architecture(task.outputs, pretrained=False)
    elif factory is not None:
        expert = factory(task.outputs)
    else:
        raise TceemError(
            f"The expert of {task.name!r} is of your own class, which the file does not hold. "
            "Pass its factory: ExpertEnsemble.load(path, expert=make_model)."
        )
    try:
        expert.load_state_dict(weights)
    except RuntimeError as error:
        raise TceemError(
            f"The saved weights of {task.name!r} do not fit the model that the factory makes. "
            f"Pass the factory that it was trained with. {error}"
        ) from None
    return expert


def _require_kept(task: Task, stored: Any) -> None:
    """A factory may share a module among experts only if they shared it in training too."""
    if task.architecture is not None:
        return
    for member, weights in zip(members_of(task.expert), stored["members"], strict=True):
        for name, found in member.named_parameters():
            if name in weights and not torch.equal(found, weights[name].to(found)):
                raise TceemError(
                    f"The factory shares {name} among experts whose saved weights differ there. "
                    "Pass the factory that they were trained with."
                )
