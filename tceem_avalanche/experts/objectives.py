"""Opt-in losses that teach an expert about inputs that are not its own."""

from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from tceem_avalanche.errors import TceemError
from tceem_avalanche.options import Positive
from tceem_avalanche.state import Component


class Objective(Component):
    """Replaces the criterion while an expert trains."""

    #: Outputs that the expert gets after those of its classes.
    extra_outputs = 0
    #: False if one task's data reaches another task's expert.
    task_local = True

    def loss(self, expert: nn.Module, inputs: Tensor, logits: Tensor, targets: Tensor) -> Tensor:
        """`logits` are `expert(inputs)`, and `targets` index the expert's own outputs."""
        raise NotImplementedError

    def revisit(self, samples: Any, classes: list[Tensor]) -> list[nn.Module]:
        """The experts to keep after a task, from `samples.experts`, which must not be changed.

        `samples` is what a selector gets, and `classes` are those of each expert's outputs.
        """
        return list(samples.experts)


def not_mine_loss(logits: Tensor) -> Tensor:
    """Cross-entropy toward the last output."""
    return -logits.log_softmax(1)[:, -1].mean()


class Gamblers(Objective):
    """Deep Gamblers: an abstain output that pays `t` where a right answer pays 1."""

    extra_outputs = 1

    def __init__(self, t: Annotated[float, Field(gt=0, lt=1)] = 0.5) -> None:
        self.t = t

    def loss(self, expert: nn.Module, inputs: Tensor, logits: Tensor, targets: Tensor) -> Tensor:
        bets = logits.log_softmax(1)
        abstain = bets[:, -1] + bets.new_tensor(self.t).log()
        return -torch.logaddexp(bets.gather(1, targets[:, None])[:, 0], abstain).mean()


class SelfNegatives(Objective):
    """A "not mine" output, taught on the task's own images turned by right angles or mirrored."""

    extra_outputs = 1

    def loss(self, expert: nn.Module, inputs: Tensor, logits: Tensor, targets: Tensor) -> Tensor:
        if inputs.ndim < 3 or inputs.shape[-1] != inputs.shape[-2]:
            raise TceemError(f"self-negatives needs square images, not {tuple(inputs.shape[1:])}.")
        *turned, mirrored = inputs[torch.randperm(len(inputs))].tensor_split(4)
        shifted = [part.rot90(k, (-2, -1)) for k, part in enumerate(turned, 1)]
        negatives = torch.cat([*shifted, mirrored.flip(-1)])
        return F.cross_entropy(logits, targets) + not_mine_loss(expert(negatives))


class OutlierExposure(Objective):
    """Pushes the output toward uniform on noise and on inputs with their values shuffled."""

    def __init__(self, weight: Positive = 0.5) -> None:
        self.weight = weight

    def loss(self, expert: nn.Module, inputs: Tensor, logits: Tensor, targets: Tensor) -> Tensor:
        scrambled, noise = inputs.flatten(1).tensor_split(2)
        scrambled = scrambled[:, torch.randperm(scrambled.shape[1])]
        noise = torch.rand_like(noise) * (inputs.max() - inputs.min()) + inputs.min()
        outliers = expert(torch.cat([scrambled, noise]).view(inputs.shape))
        return F.cross_entropy(logits, targets) - self.weight * outliers.log_softmax(1).mean()
