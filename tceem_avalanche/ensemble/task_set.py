"""A model: its task records, and the parts with which further ones are made."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.ensemble.fusion import Fusion
from tceem_avalanche.ensemble.missing import Filler
from tceem_avalanche.ensemble.operating_point import OperatingPoint
from tceem_avalanche.ensemble.routing import Routing
from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.errors import NotTrainedError, TceemError, unknown_name
from tceem_avalanche.experts.objectives import Objective
from tceem_avalanche.features.auto import Auto
from tceem_avalanche.features.base import Features
from tceem_avalanche.features.pixels import Pixels
from tceem_avalanche.formats.tables.table_format import TableFormat
from tceem_avalanche.state import Component


@dataclass(frozen=True, eq=False)
class TaskSet(Component):
    """Never changed: learning, forgetting and merging each make a new one, or fail as a whole."""

    routing: Routing
    features: Features
    fusion: Fusion
    objective: Objective | None
    tasks: tuple[Task, ...] = ()
    #: The shape and type of one input, fixed by the first task.
    input_shape: tuple[int, ...] = ()
    input_dtype: str = ""
    #: The name of each class number, and how files become inputs, where known.
    class_names: list[str] = field(default_factory=list)
    preprocessing: dict[str, Any] = field(default_factory=dict)
    #: The parts and options with which the command line made it, if it did.
    recipe: dict[str, str] = field(default_factory=dict)
    #: Whether the caller has given class numbers, which must then keep their meaning. Otherwise
    #: classes go by name, and are numbered in the order of their names.
    is_numbered: bool = False
    operating_point: OperatingPoint | None = None
    #: Thresholds that were set for another rule's probabilities. They are kept, and never applied.
    stale_thresholds: OperatingPoint | None = None
    #: By domain: the highest number that a record has had, so that none is used twice.
    last_numbers: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in "operating_point", "stale_thresholds":
            if (point := getattr(self, name)) and point.basis != self.basis:
                object.__setattr__(self, name, None)
        if self.tasks and all(tables := [task.table for task in self.tasks]):
            # Like all else, a table model's format follows from its records.
            whole = TableFormat.union(TableFormat(**table) for table in tables if table)
            object.__setattr__(self, "preprocessing", whole.preprocessing)
            object.__setattr__(self, "input_shape", whole.shape)

    @property
    def basis(self) -> list[tuple[str, int]]:
        return [(task.name, task.size) for task in self.tasks]

    @property
    def thresholds(self) -> OperatingPoint | None:
        """Those that were set, whether they are applied or stale."""
        return self.operating_point or self.stale_thresholds

    @property
    def has_own_formats(self) -> bool:
        """Whether records may read a table differently. No part that they share may be fitted."""
        is_plain = type(self.features) in (Auto, Pixels)
        return (
            is_plain
            and self.routing.per_task
            and self.routing.selector.task_local
            and self.objective is None
        )

    @property
    def fillers(self) -> list[Filler]:
        return [filler for task in self.tasks for filler in task.fillers]

    def annotated(self, **changes: Any) -> TaskSet:
        """With other names, preprocessing or thresholds. What is derived from the tasks stays."""
        twin = copy.copy(self)
        vars(twin).update(changes)
        if "operating_point" in changes:
            vars(twin)["stale_thresholds"] = None
        return twin

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(task.name for task in self.tasks))

    @cached_property
    def num_classes(self) -> int:
        return max((int(task.classes.max()) + 1 for task in self.tasks), default=0)

    @cached_property
    def derived(self) -> dict[tuple[int, ...], Any]:
        """Where inference keeps what it has worked out from the records at some positions."""
        return {}

    def names_among(self, names: Iterable[str] | None) -> list[str]:
        """The tasks that answer for `names`, or all, in the order of a prediction's columns."""
        positions = range(len(self.tasks)) if names is None else self.positions(names)
        return list(dict.fromkeys(self.tasks[position].name for position in positions))

    def extended(self, task: Task) -> TaskSet:
        """The set with one more record, which gets the next number of its domain."""
        number = self.last_numbers.get(task.name, 0) + 1
        tasks = *self.tasks, replace(task, number=number)
        return replace(self, tasks=tasks, last_numbers=self.last_numbers | {task.name: number})

    @property
    def backbones(self) -> list[Features]:
        """The extractors that the selector and the experts read, each with its earlier stages."""
        used = [task.architecture.features for task in self.tasks if task.architecture]
        used += [self.features] * (self.routing.selector.uses_features and bool(self.tasks))
        return list(dict.fromkeys(stage for one in used if one for stage in one.stages))

    def holder(self, name: str | None) -> str | None:
        """The task that answers for `name`, if there is one: itself, or what it was merged into."""
        return next((t.name for t in self.tasks if name in (t.name, *t.merged)), None)

    def holds(self, name: str, origin: str) -> bool:
        """Whether the task `name` has learned the data with this digest already."""
        return any(task.name == name and origin in task.origins for task in self.tasks)

    def positions(self, names: Iterable[str]) -> list[int]:
        """Where the records stand that answer for `names`."""
        holders = set()
        for name in [names] if isinstance(names, str) else names:
            if (holder := self.holder(name)) is None:
                raise unknown_name("task or domain", name, self.names)
            holders.add(holder)
        if not holders:
            raise TceemError(f"Name at least one task of {', '.join(self.names)}.")
        return [position for position, task in enumerate(self.tasks) if task.name in holders]

    def without(self, name: str) -> TaskSet:
        """The set as it would be if the task had never been learned."""
        gone = self.positions([name])
        if name != (holder := self.holder(name)):
            raise TceemError(f"{name!r} was merged into {holder!r}, which can only go as a whole.")
        numbers = {other: last for other, last in self.last_numbers.items() if other != name}
        return replace(self.without_positions(gone), last_numbers=numbers)

    def without_positions(self, gone: list[int]) -> TaskSet:
        """The set without the records at these positions, whose numbers stay used."""
        self.require_separable()
        kept = [position for position in range(len(self.tasks)) if position not in gone]
        tasks = tuple(self.tasks[position] for position in kept)
        return replace(self, routing=self.routing.keep(kept), tasks=tasks)

    def require_separable(self) -> None:
        """Refuse if a part other than the selector has mixed the tasks' data."""
        planned = self.features.stages if self.routing.selector.uses_features else ()
        for part in (self.objective, *planned, *self.backbones):
            if part is not None and not part.task_local:
                raise TceemError(
                    f"{type(part).__name__} mixes the data of all tasks, so one task cannot be "
                    "taken out again. Train anew without it."
                )

    def require_trained(self) -> None:
        if not self.tasks:
            raise NotTrainedError(
                "The ensemble has no task yet. Train the strategy on an experience first."
            )

    def require_like_earlier(self, samples: Samples) -> None:
        shape, dtype = samples.shape, str(samples.first.dtype).removeprefix("torch.")
        sides = zip(shape, self.input_shape, strict=False)
        fits = len(shape) == len(self.input_shape) and all(own in (new, -1) for new, own in sides)
        if self.tasks and not (fits and dtype == self.input_dtype):
            raise TceemError(
                f"Each input has the shape {shape} ({dtype}), but the ensemble was trained on the "
                f"shape {self.input_shape} ({self.input_dtype}). Give a batch of inputs, "
                "transformed as in training."
            )
