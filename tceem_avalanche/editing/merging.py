"""Distilling several tasks' experts into one, without their data."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tceem_avalanche.data.samples import BATCH_VALUES, CHUNK, Samples
from tceem_avalanche.ensemble.calibration import Calibration
from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.errors import TceemError, TceemWarning, unknown_name
from tceem_avalanche.experts.architectures import Architecture, Trees
from tceem_avalanche.experts.boosting import grown
from tceem_avalanche.experts.forest import Forest
from tceem_avalanche.experts.modules import (
    Head,
    as_one,
    freeze,
    input_layers,
    logits_of,
    members_of,
    reading_floats,
    reads_floats,
)
from tceem_avalanche.experts.optimizers import default_optimizer
from tceem_avalanche.experts.top_blocks import TopBlocks
from tceem_avalanche.progress import track
from tceem_avalanche.seeding import seeded
from tceem_avalanche.selectors.merged import Merged

#: The first is the default.
RECIPES = ("statistics", "paper")
_STEPS = 1000
_BATCH = 64
#: Each drawn input is trained on so often, since drawing and labelling it cost as much as a step.
_USES = 4
_TREE_ROWS = 20_000


def merged(
    records: TaskSet,
    names: Sequence[str],
    name: str | None,
    recipe: str,
    make_student: Callable[[int], nn.Module] | None,
    seed: int,
) -> TaskSet:
    """`records` with one record, where the first stood, in place of all those of `names`."""
    if recipe not in RECIPES:
        raise unknown_name("merge recipe", recipe, RECIPES)
    positions = records.positions(names)
    tasks = [records.tasks[position] for position in positions]
    name = name or "+".join(dict.fromkeys(task.name for task in tasks))
    _require_mergeable(records, tasks, name, recipe)
    leader = next((task for task in tasks if task.adapters), tasks[0])
    architecture = leader.architecture if make_student is None else None
    lost = (
        t for t in tasks if isinstance(t.architecture, TopBlocks) or (t.adapters and make_student)
    )
    if adapted := [task.name for task in lost]:
        warnings.warn(
            f"Merging drops the adapters of {', '.join(adapted)}, which only their images could "
            "train again. The merged expert is a head on the frozen features.",
            TceemWarning,
            stacklevel=2,
        )
    architecture = architecture.head() if isinstance(architecture, TopBlocks) else architecture
    has_trees = all(isinstance(task.expert, Forest) and task.histograms for task in tasks)
    if isinstance(architecture, Trees) and not (has_trees and recipe == "statistics"):
        shape, architecture = architecture.shape, architecture.perceptron()
        architecture.shape = shape
    if (make_student := make_student or architecture) is None:
        raise TceemError("These experts are of your own class. Pass its factory as expert.")
    classes, share = torch.cat([task.classes for task in tasks]).unique(), None
    with seeded(seed, name, "merge"):
        if isinstance(architecture, Trees):
            student: nn.Module = _distilled_trees(architecture, tasks)
            share = sum((t.expert_share or 0) * t.size for t in tasks) / sum(t.size for t in tasks)
        else:
            student = make_student(len(classes)).to(classes.device)
            shape = architecture.shape if architecture else records.input_shape
            _distil(student, tasks, classes, shape, recipe)
    if reads_floats(members_of(tasks[0].expert)[0]):
        reading_floats(student)

    seen = torch.cat([task.seen for task in tasks]).unique()
    models: list[Any] = [task.in_domain for task in tasks]
    columns = [torch.searchsorted(seen, task.seen) for task in tasks]
    kept_statistics = (
        (domain, now[before], statistics)
        for task, now in zip(tasks, columns, strict=True)
        for domain, before, statistics in task.statistics
    )
    counts = torch.zeros(len(seen), device=seen.device)
    counts.index_add_(0, torch.cat(columns), torch.cat([t.class_counts for t in tasks]).float())
    extractors = [task.extractor for task in tasks]
    aliases = dict.fromkeys(part for task in tasks for part in (task.name, *task.merged))
    joined = Task(
        name=name,
        size=sum(task.size for task in tasks),
        expert=freeze(student),
        architecture=architecture,
        classes=classes,
        outputs=len(classes),
        seen=seen,
        class_counts=counts,
        number=records.last_numbers.get(name, 0) + 1,
        is_balanced=all(task.is_balanced for task in tasks),
        extractor=extractors[0],
        in_domain=Merged(models, extractors, columns, len(seen), average=recipe == "paper"),
        calibration=Calibration.joined([task.calibration for task in tasks], recipe == "paper"),
        sketches=[sketch for task in tasks for sketch in task.sketches],
        expert_share=share or None,
        adapters=tuple(own for task in tasks for own in task.adapters if architecture),
        table=tasks[0].table,
        histograms=tuple(part for task in tasks for part in task.histograms),
        fillers=tuple(filler for task in tasks for filler in task.fillers),
        statistics=tuple(kept_statistics) * all(task.statistics for task in tasks),
        merged=tuple(alias for alias in aliases if alias != name),
        is_concealed=all(task.is_concealed for task in tasks),
        tallies=tuple(tally for task in tasks for tally in task.tallies),
        origins=tuple(origin for task in tasks for origin in task.origins),
    )
    kept = (joined if t is tasks[0] else t for t in records.tasks if t not in tasks[1:])
    numbers = {n: last for n, last in records.last_numbers.items() if n not in aliases}
    return replace(records, tasks=tuple(kept), last_numbers=numbers | {name: joined.number})


def capped(
    records: TaskSet, most: int, make_student: Callable[[int], nn.Module] | None, seed: int
) -> TaskSet:
    """Merge the two records whose mean inputs lie closest, until `most` experts are left."""
    while len(records.tasks) > most:
        means = {
            task: torch.stack([sketch.mean for sketch in task.sketches]).mean(0)
            for task in records.tasks
            if task.sketches
        }
        pairs = [(a, b) for a, b in combinations(means, 2) if means[a].shape == means[b].shape]
        if not pairs:
            raise TceemError(
                f"Cannot keep to {most} experts: no two have comparable input statistics. Experts "
                "that are trained in full on photos keep none; merge those with the paper recipe."
            )
        # The parts of a topped-up task go first, since merging them loses no name.
        pair = min(
            pairs, key=lambda p: (p[0].name != p[1].name, float(means[p[0]].dist(means[p[1]])))
        )
        records = merged(
            records, [task.name for task in pair], None, RECIPES[0], make_student, seed
        )
    return records


def require_in_domain_models(records: TaskSet) -> None:
    if not records.routing.per_task:
        raise TceemError("Merging needs a selector with one in-domain model per task.")
    if records.routing.selector.reads_expert or any(
        t.fallback and t.fallback.is_needed for t in records.tasks
    ):
        raise TceemError(
            "These tasks are told apart by their experts' activations, so the experts cannot be "
            "merged. Name features that suit the inputs, and train anew."
        )
    records.require_separable()


def _require_mergeable(records: TaskSet, tasks: list[Task], name: str, recipe: str) -> None:
    if len(tasks) < 2:
        raise TceemError(f"Name at least two of the tasks {', '.join(records.names)}.")
    if records.holder(name) not in (None, *(task.name for task in tasks)):
        raise TceemError(f"There is a task {name!r} already. Give the merged one another name.")
    require_in_domain_models(records)
    if len({_backbone_key(task.architecture) for task in tasks}) > 1:
        raise TceemError("Only experts that read the same inputs or features can be merged.")
    if len({str(task.table and task.table["columns"]) for task in tasks}) > 1:
        raise TceemError("These domains read their columns differently, so they cannot be merged.")
    if recipe == "statistics" and not all(task.sketches for task in tasks):
        raise TceemError(
            "Experts that are trained in full on photos keep no input statistics. Merge them with "
            "the paper recipe, which distils from noise."
        )


def _backbone_key(architecture: Architecture | None) -> object:
    return architecture.features.key if architecture and architecture.features else None


def _trainable_part(expert: nn.Module) -> nn.Module:
    return as_one([m.network if isinstance(m, Head) else m for m in members_of(expert)])


def _distilled_trees(architecture: Trees, tasks: list[Task]) -> Forest:
    """Trees on rows that are drawn from each task's histograms, and labelled by its expert."""
    rows, labels = [], []
    for task in tasks:
        count = min(_TREE_ROWS, 5 * task.size) // len(task.histograms) + len(task.classes)
        drawn = torch.cat([part.sample(count) for part in task.histograms])
        shares = logits_of(task.expert, Samples(drawn)).softmax(1)
        chosen = torch.multinomial(shares, 1)[:, 0]
        # Each class gets its likeliest row once more, so that the student has an output for it.
        rows += [drawn, drawn[shares.argmax(0)]]
        labels += [task.classes[chosen], task.classes]
    samples = Samples(torch.cat(rows), torch.cat(labels))
    samples.table = tasks[0].table
    return grown(*samples.split(), **architecture.settings)


@torch.enable_grad()
def _distil(
    student: nn.Module,
    tasks: list[Task],
    classes: Tensor,
    shape: tuple[int, ...],
    recipe: str,
) -> None:
    """Each teacher labels inputs drawn for its own task."""
    student = _trainable_part(student).train()
    teachers = [_trainable_part(task.expert).eval() for task in tasks]
    if recipe != "paper" and (layers := input_layers(student)):
        drawn = torch.cat([sketch.sample(4 * _BATCH) for task in tasks for sketch in task.sketches])
        layers[0].suit(drawn, is_table=len(shape) == 1)
    optimizer = default_optimizer(student.parameters())
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _STEPS)
    lessons = [
        _lessons(task, teacher, classes, shape, recipe)
        for task, teacher in zip(tasks, teachers, strict=True)
    ]
    for _ in track(range(_STEPS), "Distilling"):
        inputs, targets = map(torch.cat, zip(*map(next, lessons), strict=True))
        optimizer.zero_grad()
        F.cross_entropy(student(inputs), targets).backward()
        optimizer.step()
        schedule.step()


def _lessons(
    task: Task, teacher: nn.Module, classes: Tensor, shape: tuple[int, ...], recipe: str
) -> Iterator[tuple[Tensor, Tensor]]:
    """Endless batches of drawn inputs, with the `teacher`'s probabilities of the `classes`."""
    at_once = max(1, min(CHUNK, BATCH_VALUES // math.prod(shape)) // _BATCH)
    while True:
        if recipe == "paper":
            drawn = torch.randn(at_once * _BATCH, *shape, device=classes.device)
        else:
            each = at_once * -(-_BATCH // len(task.sketches))
            drawn = torch.cat([s.sample(each) for s in task.sketches]).view(-1, *shape)
        own = teacher(drawn)[:, : len(task.classes)].softmax(1)
        targets = own @ (task.classes[:, None] == classes).float()
        for start in [*range(at_once)] * _USES:
            yield drawn[start::at_once], targets[start::at_once]
