"""A "not mine" output that learns from stored inputs of the other tasks."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.errors import TceemError
from tceem_avalanche.experts.modules import logits_of, members_of
from tceem_avalanche.experts.objectives import Objective, not_mine_loss
from tceem_avalanche.options import Count

_PULL = 1e-3


class NotMineOutput(Objective):
    """Keeps `buffer` inputs per task, and trains each new expert to reject those of earlier tasks.

    After every task, each expert's last linear layer is tuned again on the whole buffer, so that
    earlier experts also learn of later tasks. With `post_hoc`, experts train as usual, and only
    the weights of the "not mine" output are fitted, on their frozen features.
    """

    extra_outputs = 1
    task_local = False
    needs = ("stored samples", "revisits experts")

    def __init__(self, buffer: Count = 100, post_hoc: bool = False) -> None:
        self.buffer, self.post_hoc = buffer, post_hoc
        self.inputs: Tensor | None = None
        self.targets = self.owners = torch.zeros(0, dtype=torch.long)

    def loss(self, expert: nn.Module, inputs: Tensor, logits: Tensor, targets: Tensor) -> Tensor:
        if self.post_hoc:
            return F.cross_entropy(logits[:, :-1], targets)
        loss = F.cross_entropy(logits, targets)
        if self.inputs is None:
            return loss
        others = self.inputs[torch.randint(len(self.inputs), (len(inputs),))]
        return loss + not_mine_loss(expert(others))

    def revisit(self, samples: Any, classes: list[Tensor]) -> list[nn.Module]:
        kept = samples.subset(torch.randperm(len(samples))[: self.buffer])
        self.inputs = kept.inputs if self.inputs is None else torch.cat([self.inputs, kept.inputs])
        own = (kept.labels[:, None] == classes[-1]).int().argmax(1)
        self.targets = torch.cat([self.targets, own])
        self.owners = torch.cat([self.owners, torch.full_like(kept.labels, len(classes) - 1)])
        experts = []
        for task, expert in enumerate(samples.experts):
            backbones = [getattr(member, "backbone", None) for member in members_of(expert)]
            experts.append(copy.deepcopy(expert, {id(shared): shared for shared in backbones}))
            targets = self.targets.where(self.owners == task, len(classes[task]))
            for member in members_of(experts[-1]):
                self._retune(member, targets, len(classes[task]))
        return experts

    def _retune(self, expert: nn.Module, targets: Tensor, classes: int) -> None:
        layers = [layer for layer in expert.modules() if isinstance(layer, nn.Linear)]
        if not layers or layers[-1].out_features != classes + 1 or layers[-1].bias is None:
            raise TceemError("not-mine needs experts that end in its own nn.Linear, with a bias.")
        head, seen = layers[-1], []
        assert self.inputs is not None
        with head.register_forward_hook(lambda _, arguments, __: seen.append(arguments[0])):
            logits_of(expert, Samples(self.inputs))
        hidden = F.pad(torch.cat(seen), (0, 1), value=1.0)
        start = torch.cat([head.weight, head.bias[:, None]], 1)
        free = torch.ones_like(start[:, :1])
        if self.post_hoc:
            free[:-1] = 0
        change = torch.zeros_like(start, requires_grad=True)
        optimizer = torch.optim.LBFGS([change], max_iter=30, line_search_fn="strong_wolfe")

        def cost() -> Tensor:
            optimizer.zero_grad()
            logits = hidden @ (start + free * change).T
            loss = F.cross_entropy(logits, targets) + _PULL * change.square().sum()
            loss.backward()
            return loss

        optimizer.step(cost)
        tuned = (start + free * change).detach()
        head.weight.copy_(tuned[:, :-1])
        head.bias.copy_(tuned[:, -1])
