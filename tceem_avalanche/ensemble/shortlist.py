"""Among many tasks, picking the few that are scored in full for each input."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from tceem_avalanche.ensemble.blend import routed
from tceem_avalanche.ensemble.fusion import Fusion
from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.formats.records import numbered
from tceem_avalanche.readout import Reading
from tceem_avalanche.selectors.view import View
from tceem_avalanche.state import Component

#: Up to this many tasks, a shortlist would save next to nothing.
_FEW_TASKS = 10
#: The least length without a readout. With one, a task must come within so many nats of the best.
LENGTH, _IN_THE_RUNNING = 5, 6


class Shortlist(Component):
    """An input's likeliest tasks by rough score and readout, and those that have no rough score."""

    def __init__(self, tasks: Sequence[Task], places: list[int]) -> None:
        models: list[Any] = [tasks[place].in_domain for place in places]
        self.scorer, self.margin = models[0].rough_scorer(models), models[0].rough_margin
        self.extractor, self.count = tasks[0].extractor, len(tasks)
        self.places = torch.tensor(places, device=tasks[0].classes.device)
        #: A number for each task's name, which the records of a topped-up task share.
        self.names = self.places.new_tensor(numbered(task.name for task in tasks))

    @classmethod
    def among(cls, tasks: Sequence[Task], fusion: Fusion) -> Self | None:
        """None where it would not help, or the fusion rule needs every task's score."""
        places = [i for i, t in enumerate(tasks) if t.in_domain and t.in_domain.has_rough_score]
        if len(places) <= _FEW_TASKS or fusion.tasks_needed > LENGTH:
            return None
        is_one_space = all(task.extractor is tasks[0].extractor for task in tasks)
        return cls(tasks, places) if is_one_space else None

    def __call__(
        self, view: View, reading: Reading | None, temperature: float
    ) -> tuple[Tensor, Tensor]:
        """The rough scores (n, tasks), and whether each task is on each input's list."""
        found = self.scorer(view.using(self.extractor, ()))
        rough = found.new_full((found.shape[0], self.count), torch.inf)
        rough, best = rough.index_copy(1, self.places, found), found.topk(LENGTH).values
        gaps = (rough - best[:, :1]).clamp_max(0)
        if reading is None:
            return rough, (rough >= best[:, -1:]) | self._leading(gaps, self.margin)
        # The weights that fusion would give by the rough scores.
        logits = routed(reading.routes, gaps / temperature, reading.trust)
        # Where the readout is unsure, the best score may lie with a task that gets no weight.
        is_near = gaps >= -2 * self.margin * (1 - reading.trust**2).clamp_min(0)
        return rough, is_near | self._leading(logits, _IN_THE_RUNNING)

    def _leading(self, values: Tensor, reach: float) -> Tensor:
        """Within `reach` of the best, or the best of another name, which the margin needs."""
        best, place = values.max(1, keepdim=True)
        is_rival = self.names != self.names[place]
        rival = values.masked_fill(~is_rival, -torch.inf).amax(1, keepdim=True)
        return (values >= best - reach) | (is_rival & (values >= rival))
