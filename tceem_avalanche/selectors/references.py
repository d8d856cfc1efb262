"""Selectors that ignore the input: the limits against which real ones are compared."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tceem_avalanche.options import Index
from tceem_avalanche.selectors.base import Selector
from tceem_avalanche.selectors.view import View

TASK_LABELS = "task labels"
_FAR = 1e9


class Equal(Selector):
    """The same weight for every expert: the paper's Equal Membership."""

    uses_features = reads_inputs = False
    task_local = True

    def __init__(self) -> None:
        self.tasks = 0

    def add_task(self, samples: View) -> None:
        self.tasks += 1

    def score(self, samples: View) -> Tensor:
        scores = torch.zeros(len(samples), self.tasks, device=samples.device)
        chosen = self._choice(samples)
        if chosen is not None:
            scores -= _FAR
            scores[:, chosen] = 0
        return scores

    def keep(self, tasks: Sequence[int]) -> None:
        self.tasks = len(tasks)

    def _choice(self, samples: View) -> int | None:
        return None


class Oracle(Equal):
    """The true task's expert: the paper's Manual Membership. For evaluation only.

    A test set of no learned task gets equal weights.
    """

    needs = (TASK_LABELS,)

    def _choice(self, samples: View) -> int | None:
        return samples.true_task


class Single(Equal):
    """Always the expert of one task, counted from 0; until it exists, the latest expert."""

    task_local = False

    def __init__(self, task: Index = 0) -> None:
        super().__init__()
        self.task = task

    def _choice(self, samples: View) -> int:
        return min(self.task, self.tasks - 1)
