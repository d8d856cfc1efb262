"""Experts that are put together from other modules."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.features.base import Features


class Head(nn.Module):
    """A network on frozen features, which it shares with other experts and with the selector."""

    def __init__(self, backbone: Features, network: nn.Module) -> None:
        super().__init__()
        self.backbone, self.network = backbone, network

    def forward(self, inputs: Tensor) -> Tensor:
        return self.read_samples(Samples(inputs))

    def read_samples(self, samples: Samples) -> Tensor:
        return self.network(samples.features_of(self.backbone))


class Scale(nn.Module):
    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs * self.factor


class Committee(nn.Module):
    """Several experts of one task. Its probabilities are the mean of theirs."""

    def __init__(self, members: Iterable[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, inputs: Tensor) -> Tensor:
        return _consensus([member(inputs) for member in self.members])

    def read_samples(self, samples: Samples) -> Tensor:
        return _consensus([samples.logits_of(member) for member in self.members])


def _consensus(outputs: list[Tensor]) -> Tensor:
    logits = torch.stack(outputs)
    # The members' mean energy is added back, for the selectors that read the logits' level.
    level = logits.logsumexp(2, keepdim=True).mean(0)
    return logits.log_softmax(2).logsumexp(0) - math.log(len(outputs)) + level


def as_one(members: list[nn.Module]) -> nn.Module:
    return members[0] if len(members) == 1 else Committee(members)


def members_of(expert: nn.Module) -> list[nn.Module]:
    return list(expert.members) if isinstance(expert, Committee) else [expert]


def freeze(expert: nn.Module) -> nn.Module:
    expert.zero_grad()
    return expert.eval().requires_grad_(False)
