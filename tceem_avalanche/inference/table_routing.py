"""Which records explain a table's row, by their histograms."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from tceem_avalanche.data.concealing import LEAST_ROWS
from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.formats.names import column_key
from tceem_avalanche.formats.tables.column_kinds import CATEGORY
from tceem_avalanche.readout.histograms import Likelihoods
from tceem_avalanche.state import Component


class TableRouting(Component):
    """For the `tasks` that have histograms. A top-up of under five rows gets no weight."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.places = [place for place, task in enumerate(tasks) for _ in task.histograms]
        parts = [(part, _keys(task)) for task in tasks for part in task.histograms]
        self.likelihoods = Likelihoods(parts)
        owners = tasks[0].classes.new_tensor(self.places)
        is_own = owners[:, None] == torch.arange(len(tasks), device=owners.device)
        self.owners = torch.where(is_own, 0.0, -torch.inf)

    @classmethod
    def among(cls, tasks: Sequence[Task]) -> Self | None:
        """None if a whole domain has no histograms, or a record that is large enough for them."""
        known = {task.name for task in tasks if task.histograms}
        are_minor = (t.name in known and t.size < LEAST_ROWS for t in tasks if not t.histograms)
        return cls(tasks) if all(are_minor) else None

    def __call__(self, rows: Sequence[Tensor]) -> Tensor:
        """Log-likelihoods (n, T), from the rows as each record reads them."""
        found = self.likelihoods([rows[place] for place in self.places])
        return (found[:, :, None] + self.owners).amax(1).clamp_min(-1e4)


def _keys(task: Task) -> list[object]:
    """One for each column of the histograms: the numbers, and then the categories."""
    assert task.table
    specs = sorted(task.table["columns"], key=lambda spec: spec["kind"] == CATEGORY)
    return [str(sorted((spec | {"name": column_key(spec["name"])}).items())) for spec in specs]
