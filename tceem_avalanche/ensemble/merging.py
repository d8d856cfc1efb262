"""Distilling several tasks' experts into one, without their data."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tceem_avalanche.ensemble.calibration import Calibration, shared_temperature
from tceem_avalanche.ensemble.growing import require_separable
from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.errors import TceemError, unknown_name
from tceem_avalanche.experts.architectures import Architecture
from tceem_avalanche.experts.modules import Head, as_one, freeze, members_of
from tceem_avalanche.progress import track
from tceem_avalanche.seeding import seeded
from tceem_avalanche.selectors.merged import Merged
from tceem_avalanche.selectors.per_task import PerTask

if TYPE_CHECKING:
    from tceem_avalanche.ensemble.model import ExpertEnsemble

RECIPES = ("statistics", "paper")
_STEPS = 1000
_BATCH = 64


def merge(
    ensemble: "ExpertEnsemble",
    names: Sequence[str],
    name: str | None,
    recipe: str,
    make_student: Callable[[int], nn.Module] | None,
    seed: int,
) -> None:
    if recipe not in RECIPES:
        raise unknown_name("merge recipe", recipe, RECIPES)
    positions = ensemble.positions(names)
    tasks = [ensemble.tasks[position] for position in positions]
    name = name or "+".join(task.name for task in tasks)
    _require_mergeable(ensemble, positions, name, recipe)
    architecture = tasks[0].architecture if make_student is None else None
    if (make_student := make_student or architecture) is None:
        raise TceemError("These experts are of your own class. Pass its factory as expert.")
    classes = torch.cat([task.classes for task in tasks]).unique()
    with seeded(seed, name, "merge"):
        student = make_student(len(classes)).to(ensemble.device)
        teachers = [ensemble.experts[position] for position in positions]
        shape = architecture.shape if architecture else ensemble.input_shape
        _distil(student, teachers, tasks, classes, shape, recipe)

    seen = torch.cat([task.seen for task in tasks]).unique()
    aliases = [part for task in tasks for part in (task.name, *task.merged) if part != name]
    calibration = _calibration([task.calibration for task in tasks], recipe)
    size, sketches = sum(t.size for t in tasks), [s for task in tasks for s in task.sketches]
    task = Task(
        name, classes, seen, size, calibration, architecture, len(classes), sketches, aliases
    )
    selector = ensemble.selector.copy()
    assert isinstance(selector, PerTask)
    selector.models[positions[0]] = Merged(
        [selector.models[position] for position in positions],
        [selector.extractors[position] for position in positions],
        [torch.searchsorted(seen, part.seen) for part in tasks],
        len(seen),
        average=recipe == "paper",
    )
    kept = [position for position in range(len(ensemble.tasks)) if position not in positions[1:]]
    selector.keep(kept)
    ensemble.selector = selector
    ensemble.tasks = [task if i == positions[0] else ensemble.tasks[i] for i in kept]
    experts = [freeze(student) if i == positions[0] else ensemble.experts[i] for i in kept]
    ensemble.experts = nn.ModuleList(experts)


def cap_experts(
    ensemble: "ExpertEnsemble",
    most: int,
    make_student: Callable[[int], nn.Module] | None,
    seed: int,
) -> None:
    """Merge the two tasks whose mean inputs lie closest, until `most` experts are left."""
    while len(ensemble.tasks) > most:
        means = {
            task.name: torch.stack([sketch.mean for sketch in task.sketches]).mean(0)
            for task in ensemble.tasks
            if task.sketches
        }
        pairs = [(a, b) for a, b in combinations(means, 2) if means[a].shape == means[b].shape]
        if not pairs:
            raise TceemError(
                f"Cannot keep to {most} experts: no two have comparable input statistics. Experts "
                "that are trained in full on photos keep none; merge those with the paper recipe."
            )
        closest = min(pairs, key=lambda pair: float(means[pair[0]].dist(means[pair[1]])))
        merge(ensemble, closest, None, "statistics", make_student, seed)


def require_in_domain_models(ensemble: "ExpertEnsemble") -> None:
    if not isinstance(ensemble.selector, PerTask):
        raise TceemError("Merging needs a selector with one in-domain model per task.")
    require_separable(ensemble)


def _require_mergeable(
    ensemble: "ExpertEnsemble", positions: list[int], name: str, recipe: str
) -> None:
    if len(positions) < 2:
        raise TceemError(f"Name at least two of the tasks {', '.join(ensemble.task_names)}.")
    if ensemble.position(name) not in (None, *positions):
        raise TceemError(f"There is a task {name!r} already. Give the merged one another name.")
    require_in_domain_models(ensemble)
    tasks = [ensemble.tasks[position] for position in positions]
    if len({_backbone_key(task.architecture) for task in tasks}) > 1:
        raise TceemError("Only experts that read the same inputs or features can be merged.")
    if recipe == "statistics" and not all(task.sketches for task in tasks):
        raise TceemError(
            "Experts that are trained in full on photos keep no input statistics. Merge them with "
            "the paper recipe, which distils from noise."
        )


def _backbone_key(architecture: Architecture | None) -> object:
    return architecture.features.key if architecture and architecture.features else None


def _trainable_part(expert: nn.Module) -> nn.Module:
    return as_one([m.network if isinstance(m, Head) else m for m in members_of(expert)])


@torch.enable_grad()
def _distil(
    student: nn.Module,
    teachers: list[nn.Module],
    tasks: list[Task],
    classes: Tensor,
    shape: tuple[int, ...],
    recipe: str,
) -> None:
    """Each teacher labels inputs drawn for its own task."""
    student, teachers = _trainable_part(student).train(), list(map(_trainable_part, teachers))
    optimizer = torch.optim.Adam(student.parameters(), lr=1e-3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _STEPS)
    for _ in track(range(_STEPS), "Distilling"):
        inputs, targets = [], []
        for teacher, task in zip(teachers, tasks, strict=True):
            if recipe == "paper":
                drawn = torch.randn(_BATCH, *shape, device=classes.device)
            else:
                each = -(-_BATCH // len(task.sketches))
                drawn = torch.cat([s.sample(each) for s in task.sketches]).view(-1, *shape)
            own = teacher(drawn)[:, : len(task.classes)].softmax(1)
            inputs.append(drawn)
            targets.append(own @ (task.classes[:, None] == classes).float())
        optimizer.zero_grad()
        F.cross_entropy(student(torch.cat(inputs)), torch.cat(targets)).backward()
        optimizer.step()
        schedule.step()


def _calibration(parts: list[Calibration], recipe: str) -> Calibration:
    # An average of scores has a range that no held-out sample has shown.
    known = recipe != "paper" and all(len(part.quantiles) for part in parts)
    return Calibration(
        shared_temperature(part.temperature for part in parts),
        shared_temperature(part.class_temperature for part in parts),
        torch.cat([part.quantiles for part in parts]) if known else None,
    )
