"""Among many tasks, picking the few that are scored in full for each input."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from tceem_avalanche.ensemble.fusion import Fusion
from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.formats.names import numbered
from tceem_avalanche.selectors.view import View
from tceem_avalanche.state import Component

#: Up to this many tasks, a shortlist would save next to nothing.
_FEW_TASKS = 10
#: The least number of tasks on a list.
LENGTH = 5


class Shortlist(Component):
    """An input's likeliest tasks by rough score, and those that have no rough score."""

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

    def __call__(self, view: View) -> tuple[Tensor, Tensor]:
        """The rough scores (n, tasks), and whether each task is on each input's list."""
        found = self.scorer(view.using(self.extractor, ()))
        rough = found.new_full((found.shape[0], self.count), torch.inf)
        rough, best = rough.index_copy(1, self.places, found), found.topk(LENGTH).values
        gaps = (rough - best[:, :1]).clamp_max(0)
        # The best task of another name is listed too, since the margin needs it.
        is_rival = self.names != self.names[gaps.argmax(1, keepdim=True)]
        rival = gaps.masked_fill(~is_rival, -torch.inf).amax(1, keepdim=True)
        return rough, (rough >= best[:, -1:]) | (gaps >= -self.margin) | (
            is_rival & (gaps >= rival)
        )
