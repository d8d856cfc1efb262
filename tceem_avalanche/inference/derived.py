"""What follows from the records that answer, worked out once for each set of them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, reduce

import torch

from tceem_avalanche.ensemble.calibration import shared_temperature
from tceem_avalanche.ensemble.tables import own_columns
from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.inference.adapted import adapted_backbones
from tceem_avalanche.inference.familiarity import Familiarities
from tceem_avalanche.inference.frequencies import class_frequencies, expert_biases
from tceem_avalanche.inference.shortlist import Shortlist
from tceem_avalanche.inference.table_routing import TableRouting
from tceem_avalanche.readout import Readout
from tceem_avalanche.readout.pool import DomainStatistics
from tceem_avalanche.selectors.auto import is_columns
from tceem_avalanche.state import Component


class DerivedParts(Component):
    """A function of the T records at `positions`, which know C classes between them."""

    def __init__(self, records: TaskSet, positions: Sequence[int]) -> None:
        self.positions = list(positions)
        self.tasks = _with_fallback([records.tasks[position] for position in positions])
        #: All records, since a pooled selector scores them all.
        own = dict(zip(positions, self.tasks, strict=True))
        self.every = [own.get(position, task) for position, task in enumerate(records.tasks)]
        #: For each domain, the places of its records among `tasks`.
        self.places: dict[str, list[int]] = {}
        for place, task in enumerate(self.tasks):
            self.places.setdefault(task.name, []).append(place)

        #: The class number of each of the C columns, and the columns of each record's classes.
        self.classes = torch.cat([task.classes for task in self.tasks]).unique()
        self.expert_columns = [torch.searchsorted(self.classes, t.classes) for t in self.tasks]
        self.seen_columns = [torch.searchsorted(self.classes, t.seen) for t in self.tasks]
        #: Whether a renaming has left some record with two outputs for one class.
        self.has_twins = any(len(t.classes.unique()) < len(t.classes) for t in self.tasks)
        #: (T, C): how much likelier than the others each class is in each record's domain.
        self.frequencies = class_frequencies(self.tasks, self.classes)
        self.expert_biases = [expert_biases(task) for task in self.tasks]
        known = torch.stack([torch.isin(self.classes, task.classes) for task in self.tasks])
        #: (T, C): 1 for the classes that a record lacks, if it shares another or has only one. In a
        #: class-IL stream of several classes a task there are none.
        may_show_more = (known & (known.sum(0) > 1)).any(1) | (known.sum(1) == 1)
        self.lacking = (~known & may_show_more[:, None]).float()
        #: The same for the classes that all its domain's records lack.
        self.unshown = torch.stack([self.lacking[self.places[t.name]].amin(0) for t in self.tasks])
        sizes = {name: sum(self.tasks[p].size for p in own) for name, own in self.places.items()}
        #: (T,): each record's share of its domain's samples.
        self.sizes = self.lacking.new_tensor([task.size / sizes[task.name] for task in self.tasks])

        self.backbones = adapted_backbones(self.tasks)
        calibrations = [task.calibration for task in self.tasks]
        self.temperature = shared_temperature(c.temperature for c in calibrations)
        if crowd := records.fusion.crowd:
            self.temperature /= max(1, len(self.places) / crowd)
        usual = shared_temperature(c.class_temperature for c in calibrations)
        self.class_temperatures = [c.class_temperature or usual for c in calibrations]
        self.familiarities = Familiarities.of(self.tasks)
        self.shortlist = Shortlist.among(self.tasks, records.fusion)

        #: On a table the selector's scores depend on units, so tasks cannot be compared by them.
        self.is_table = is_columns(self.tasks[0].extractor, records.input_shape)
        #: Where records read a table differently: each one's columns, and those that all have.
        self.columns, self.common = own_columns(records, self.tasks), None
        if self.columns:
            self.shortlist = None
            self.common = reduce(lambda a, b: a[torch.isin(a, b)], self.columns).sort().values
        is_complete = records.fusion.uses_readout and all(task.statistics for task in self.tasks)
        self.has_readout = is_complete and not all(task.is_adopted for task in self.tasks)
        self.has_readout &= self.common is None or len(self.common) > 0
        self.table_routing = None
        if self.has_readout and self.is_table and len(self.tasks) > 1:
            self.table_routing = TableRouting.among(self.tasks)

    @cached_property
    def readout(self) -> Readout | None:
        """Derived when it is first needed, unless a model file has brought it."""
        if not self.has_readout:
            return None
        return Readout([list(self._statistics(place)) for place in range(len(self.tasks))])

    def _statistics(self, place: int) -> Iterator[DomainStatistics]:
        task = self.tasks[place]
        for domain, classes, kept in task.statistics:
            if self.columns and self.common is not None:
                kept = kept.of_columns(
                    (self.common[:, None] == self.columns[place]).int().argmax(1)
                )
            yield domain if domain in task.merged else task.name, task.seen[classes], kept


def derived(records: TaskSet, names: Iterable[str] | None = None) -> DerivedParts:
    """For the named tasks, or for all. That of all tasks is kept, and that of the latest subset."""
    records.require_trained()
    everything, kept = tuple(range(len(records.tasks))), records.derived
    positions = everything if names is None else tuple(records.positions(names))
    if (parts := kept.get(positions)) is None:
        for earlier in kept.keys() - {everything}:
            kept.pop(earlier, None)
        parts = kept[positions] = DerivedParts(records, positions)
    return parts


def _with_fallback(tasks: list[Task]) -> list[Task]:
    """`tasks`, led by their experts if the features have failed one of them.

    The scores of the two selectors cannot be compared, so all tasks change over together.
    """
    if not any(task.fallback and task.fallback.is_needed for task in tasks):
        return tasks
    tasks = [replace(task, statistics=()) for task in tasks]
    if not all(task.fallback for task in tasks):  # the selector must route, but picks no class
        return [replace(t, calibration=replace(t.calibration, class_weight=0.0)) for t in tasks]
    return [
        replace(t, extractor=None, in_domain=own.in_domain, calibration=own.calibration)
        for t in tasks
        if (own := t.fallback)
    ]
