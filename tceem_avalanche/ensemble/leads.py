"""The say of experts whose adapters have beaten the frozen features on held-out samples."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from tceem_avalanche.ensemble.fusion import NEVER
from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.experts.adapters import Adapted

#: An expert with less weight than this is not run; it counts as undecided among its classes.
MIN_WEIGHT = 1e-5
#: The same for one with adapters, which costs a third of the backbone.
MIN_ADAPTED_WEIGHT = 0.01


class Leads:
    """What a panel derives from its tasks' adapters. Their backbones keep tokens from now on."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.shares, self.floors = [0.0] * len(tasks), [math.log(MIN_WEIGHT)] * len(tasks)
        for place, task in enumerate(tasks):
            if isinstance(expert := task.expert, Adapted):
                self.shares[place] = float(expert.tail.lead)
                self.floors[place] = math.log(MIN_ADAPTED_WEIGHT)
                expert.backbone.keeps_tokens = True

    def wanted(self, places: Sequence[int], log_membership: Tensor) -> Tensor:
        """Which of the experts at `places` are worth running for each input, (n, T)."""
        return log_membership > log_membership.new_tensor([self.floors[p] for p in places])

    def followed(
        self, places: Sequence[int], answer: Tensor, log_membership: Tensor, experts: Tensor
    ) -> Tensor:
        """`answer` (n, C), moved toward the `experts` (n, T, C) by their leads and memberships.

        An expert moves probability among its own classes only: it cannot know of any other.
        """
        if not (columns := [i for i, place in enumerate(places) if self.shares[place]]):
            return answer
        shares = answer.new_tensor([[self.shares[places[column]]] for column in columns])
        weights = log_membership.exp() * self.wanted(places, log_membership)
        weights, experts, common = weights[:, columns, None], experts[:, columns], answer[:, None]
        is_own = experts > NEVER / 2
        mass = (common.exp() * is_own).sum(2, keepdim=True)
        own = torch.lerp(common, experts, shares).masked_fill(~is_own, NEVER).softmax(2)
        kept = (1 - (weights * is_own).sum(1)).clamp_min(0)
        moved = kept * answer.exp() + (weights * mass * own).sum(1)
        return moved.clamp_min(1e-30).log().where(answer > NEVER / 1e3, answer)
