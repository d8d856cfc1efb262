"""How usual an input is for a task: the share of the task's own inputs that look less so."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.features.auto import input_kind
from tceem_avalanche.state import Component

_KNOTS = 100
#: The look of an image counts only where it is this many times rarer than its score.
_GROSS = 4.0
_LOOK_ROWS, _LEAST_LOOKS = 300, 5
_LEAST_SPREAD = 0.02
_STANDS_ALONE = 15


@dataclass(frozen=True, eq=False)
class Ranks(Component):
    """From a score to the share of new own inputs that score as low or lower.

    It is linear between the `knots`, and level / (1 + distance / `scale`) ^ `power` below them.
    """

    knots: Tensor
    levels: Tensor
    scale: float
    power: float
    #: The independent samples behind it.
    count: int

    @classmethod
    def of(cls, scores: Tensor, count: int) -> Ranks:
        """From the scores of held-out samples, which come from `count` subjects."""
        ordered, size = scores.cpu().sort().values, len(scores)
        # The lowest few are taken to fall off exponentially. This tail is then exact on average.
        few = min(size - 1, max(2, round(1.2 * size**0.5)))
        scale = float((ordered[few] - ordered[:few]).sum())
        # The knots lie closest at the low end, where levels are asked for.
        ranks = few + (size - 1 - few) * torch.linspace(0, 1, _KNOTS) ** 2
        levels = (ranks + 1) / (size + 1)
        # One standard error more, so that an unlucky held-out part does not reject too many.
        levels = (levels + (levels * (1 - levels) / count).sqrt()).clamp_max(1).cummax(0).values
        knots = ordered.quantile((ranks / (size - 1)).clamp_max(1))
        share = count / size  # frames of one subject tell little more than one of them does
        return cls(
            knots.to(scores.device),
            levels.to(scores.device),
            scale * share,
            max(1.0, few * share),
            count,
        )


@dataclass(frozen=True, eq=False)
class Familiarity(Component):
    """The rank of the selector's score, lowered for an image that looks grossly unlike the task's.

    The second test matters for small tasks, whose loose fit even noise can pass.
    """

    #: None with too few held-out samples.
    ranks: Ranks | None
    #: The mean and deviation of the task's `looks`, (2, 3), and the ranks of distances from them.
    look: Tensor | None = None
    look_ranks: Ranks | None = None
    #: Whether it rests on so few samples that it leans on a larger task's, if there is one.
    is_tiny: bool = False

    @classmethod
    def of(cls, ranks: Ranks | None, samples: Samples) -> Familiarity:
        size, is_tiny = min(len(samples), _LOOK_ROWS), not ranks or ranks.count < _STANDS_ALONE
        if input_kind(samples.shape) == "vector":
            return cls(ranks, is_tiny=is_tiny)
        own = samples.subset(torch.randperm(len(samples))[:size]).looks
        gaps, variance = own - own.mean(0), own.var(0, correction=min(1, size - 1))
        look = torch.stack([own.mean(0), variance.sqrt().clamp_min(_LEAST_SPREAD)])
        if size < _LEAST_LOOKS:
            return cls(ranks, look, None, is_tiny)
        # Each sample against the mean and deviation of the others.
        others = ((size - 1) * variance - gaps.square() * size / (size - 1)) / (size - 2)
        apart = gaps * size / (size - 1) / others.clamp_min(_LEAST_SPREAD**2).sqrt()
        return cls(ranks, look, Ranks.of(-apart.abs().amax(1), size), is_tiny)

    def leaning_on(self, lender: Familiarity) -> Familiarity:
        """With the lender's tails. Its own are so uncertain that they would let anything pass."""
        ranks, look = lender.ranks, self.look
        if self.ranks and ranks:
            knots, levels = self.ranks.knots.clone(), self.ranks.levels.clone()
            knots[0] -= 2 * self.ranks.scale / self.ranks.power  # about its lowest score
            levels[0] = levels[0].clamp_max(1 / (self.ranks.count + 1))
            ranks = replace(ranks, knots=knots, levels=levels)
        if look is not None and lender.look is not None:
            look = torch.stack([look[0], look[1].maximum(lender.look[1])])
        return Familiarity(ranks, look, None if look is None else lender.look_ranks)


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
            self.looks = torch.stack([test.look for test in looking.values()], 1)
            self.look_ranks = _Stacked([test.look_ranks for test in looking.values()])

    def __call__(self, scores: Tensor, samples: Samples) -> Tensor:
        """(n, tasks), from the selector's `scores` for `samples`."""
        # A task with no test, and none to lean on, rejects nothing that is routed to it.
        places = torch.arange(scores.shape[1], device=scores.device)
        result = ((scores.argmax(1, keepdim=True) == places) & self.untested).float()
        if self.ranks is None:
            return result
        levels = self.ranks(scores[:, self.owners])
        if self.look_ranks is not None:
            apart = (samples.looks[:, None] - self.looks[0]) / self.looks[1]
            bounds = _GROSS * self.look_ranks(-apart.abs().amax(2))
            levels = levels.minimum(
                torch.full_like(levels, math.inf).index_copy(1, self.lookers, bounds)
            )
        return result.scatter_reduce(1, self.owners.expand(levels.shape[0], -1), levels, "amax")
