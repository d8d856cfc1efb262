"""How usual an input is for a task: the share of the task's own inputs that look less so."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.features.auto import input_kind
from tceem_avalanche.seeding import OWN_GENERATOR
from tceem_avalanche.state import Component

_KNOTS = 100
_LOOK_ROWS, _LEAST_LOOKS = 300, 5
_LEAST_SPREAD = 0.02
#: With fewer held-out samples, a record's test leans on other records.
STANDS_ALONE = 15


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
    #: The mean and deviation of `image_statistics`, (2, 3), and the ranks of distances from them.
    look: Tensor | None = None
    look_ranks: Ranks | None = None
    #: Whether it rests on so few samples that it leans on a larger task's, if there is one.
    is_tiny: bool = False
    #: A tiny record's held-out scores, which are pooled with those of its domain's other tiny ones.
    scores: Tensor | None = None

    @classmethod
    def of(cls, ranks: Ranks | None, samples: Samples) -> Familiarity:
        size, is_tiny = min(len(samples), _LOOK_ROWS), not ranks or ranks.count < STANDS_ALONE
        if input_kind(samples.shape) == "vector":
            return cls(ranks, is_tiny=is_tiny)
        order = torch.randperm(len(samples), generator=OWN_GENERATOR.get())
        own = samples.subset(order[:size]).image_statistics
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
