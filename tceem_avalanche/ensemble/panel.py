"""The tasks that answer a prediction, and what is derived from them."""

from collections.abc import Sequence
from functools import cached_property

import torch

from tceem_avalanche.ensemble.calibration import shared_temperature
from tceem_avalanche.ensemble.familiarity import Familiarities
from tceem_avalanche.ensemble.fusion import Fusion
from tceem_avalanche.ensemble.leads import Leads
from tceem_avalanche.ensemble.shortlist import Shortlist
from tceem_avalanche.ensemble.standby import as_answering
from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.readout import Readout
from tceem_avalanche.state import Component


class Panel(Component):
    """A function of the `tasks` at `positions`, which is worked out once for each set of them."""

    def __init__(self, tasks: Sequence[Task], positions: Sequence[int], fusion: Fusion) -> None:
        self.positions = list(positions)
        self.tasks = as_answering([tasks[position] for position in positions])
        #: All tasks, since a pooled selector scores them all.
        own = dict(zip(positions, self.tasks, strict=True))
        self.every = [own.get(position, task) for position, task in enumerate(tasks)]
        #: For each name, the places of its records among `tasks`.
        self.places: dict[str, list[int]] = {}
        for place, task in enumerate(self.tasks):
            self.places.setdefault(task.name, []).append(place)
        #: Fusion has a column for each of these classes, and none for a number that is not in use.
        self.classes = torch.cat([task.classes for task in self.tasks]).unique()
        self.expert_columns = [torch.searchsorted(self.classes, t.classes) for t in self.tasks]
        self.seen_columns = [torch.searchsorted(self.classes, t.seen) for t in self.tasks]
        calibrations = [task.calibration for task in self.tasks]
        self.temperature = shared_temperature(c.temperature for c in calibrations)
        self.class_temperature = shared_temperature(c.class_temperature for c in calibrations)
        tests = [calibration.familiarities for calibration in calibrations]
        self.familiarities = Familiarities(tests, self.classes.device)
        self.leads = Leads(self.tasks)
        self.shortlist = Shortlist.among(self.tasks, fusion)
        is_complete = fusion.uses_readout and all(task.statistics for task in self.tasks)
        is_adopted = all(kept.is_adopted for task in self.tasks for *_, kept in task.statistics)
        self.has_readout = is_complete and not is_adopted
        if fusion.crowd and not self.has_readout:
            self.temperature /= max(1, len(self.places) / fusion.crowd)

    @cached_property
    def readout(self) -> Readout | None:
        """Derived when it is first needed, unless a model file has brought it."""
        if not self.has_readout:
            return None
        return Readout(
            [
                [
                    (domain if domain in task.merged else task.name, task.seen[columns], kept)
                    for domain, columns, kept in task.statistics
                ]
                for task in self.tasks
            ]
        )
