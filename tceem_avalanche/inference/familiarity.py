"""The familiarity of inputs to all tasks at once."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.ensemble.familiarity import STANDS_ALONE, Familiarity, Ranks
from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.state import Component

#: The look of an image counts only where it is this many times rarer than its score.
_GROSS = 4.0


class _Stacked(Component):
    """Several `Ranks`, each applied to a column."""

    def __init__(self, parts: Sequence[Ranks]) -> None:
        self.knots = torch.stack([part.knots for part in parts])
        self.levels = torch.stack([part.levels for part in parts])
        self.scales = self.knots.new_tensor([max(part.scale, 1e-30) for part in parts])
        self.powers = self.knots.new_tensor([part.power for part in parts])

    def __call__(self, scores: Tensor) -> Tensor:
        if torch.compiler.is_exporting():  # ONNX has no sorted search
            passed = (scores[:, :, None] >= self.knots).sum(2).T
        else:
            passed = torch.searchsorted(self.knots, scores.T.contiguous(), right=True)
        upper = passed.clamp(1, self.knots.shape[1] - 1)
        left, right, low, high = (
            table.gather(1, upper + step).T
            for table in (self.knots, self.levels)
            for step in (-1, 0)
        )
        between = ((scores - left) / (right - left)).where(scores < right, 1.0)
        below = (self.knots[:, 0] - scores).clamp_min(0)
        tail = self.levels[:, 0] / (1 + below / self.scales) ** self.powers
        return torch.where(below > 0, tail, low + (high - low) * between)


class Familiarities(Component):
    """The familiarity of inputs to several tasks. A merged task has a test for each part."""

    def __init__(self, tests: Sequence[Sequence[Familiarity]], device: torch.device) -> None:
        pairs: list[Any] = [(place, test) for place, own in enumerate(tests) for test in own]
        if lenders := [test for _, test in pairs if not test.is_tiny]:
            lender = min(lenders, key=lambda test: (test.ranks.count, test.ranks.scale))
            pairs = [(p, test.leaning_on(lender) if test.is_tiny else test) for p, test in pairs]
        untested = {place for place, test in pairs if not test.ranks}
        marks = [not own or place in untested for place, own in enumerate(tests)]
        self.untested = torch.tensor(marks, device=device)
        pairs = [(place, test) for place, test in pairs if test.ranks]
        self.owners = torch.tensor([place for place, _ in pairs], dtype=torch.long, device=device)
        self.ranks = _Stacked([test.ranks for _, test in pairs]) if pairs else None
        self.look_ranks = None
        if looking := {i: test for i, (_, test) in enumerate(pairs) if test.look_ranks}:
            self.lookers = torch.tensor(list(looking), device=device)
            self.image_statistics = torch.stack([test.look for test in looking.values()], 1)
            self.look_ranks = _Stacked([test.look_ranks for test in looking.values()])

    @classmethod
    def of(cls, tasks: Sequence[Task]) -> Familiarities:
        return cls(list(_pooled_by_domain(tasks)), tasks[0].classes.device)

    def __call__(self, scores: Tensor, samples: Samples) -> Tensor:
        """(n, tasks), from the selector's `scores` for `samples`."""
        # A task with no test, and none to lean on, rejects nothing that is routed to it.
        places = torch.arange(scores.shape[1], device=scores.device)
        result = ((scores.argmax(1, keepdim=True) == places) & self.untested).float()
        if self.ranks is None:
            return result
        levels = self.ranks(scores[:, self.owners])
        if self.look_ranks is not None:
            apart = (
                samples.image_statistics[:, None] - self.image_statistics[0]
            ) / self.image_statistics[1]
            bounds = _GROSS * self.look_ranks(-apart.abs().amax(2))
            levels = levels.minimum(
                torch.full_like(levels, math.inf).index_copy(1, self.lookers, bounds)
            )
        return result.scatter_reduce(1, self.owners.expand(levels.shape[0], -1), levels, "amax")


def _pooled_by_domain(tasks: Sequence[Task]) -> Iterator[list[Familiarity]]:
    """Each task's tests. A domain's tiny records rank by the held-out scores of them all."""
    tiny = defaultdict(list)
    for task in tasks:
        for test in task.calibration.familiarities:
            if test.scores is not None and test.ranks:
                tiny[task.name].append((test.scores, test.ranks.count))
    pooled = {}
    for name, parts in tiny.items():
        scores, counts = zip(*parts, strict=True)
        if sum(counts) >= STANDS_ALONE:
            pooled[name] = Ranks.of(torch.cat(scores), sum(counts))
    for task in tasks:
        ranks = pooled.get(task.name)
        yield [
            replace(test, ranks=ranks, is_tiny=False) if ranks and test.is_tiny else test
            for test in task.calibration.familiarities
        ]
