"""The expert `adapter`: a task's low-rank changes to the last blocks of the shared backbone."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.errors import TceemError
from tceem_avalanche.experts.architectures import Architecture, LinearHead
from tceem_avalanche.experts.modules import Head, Linear
from tceem_avalanche.features.base import Features
from tceem_avalanche.features.packed import with_children
from tceem_avalanche.features.pretrained import Timm
from tceem_avalanche.features.transformer import tail_blocks
from tceem_avalanche.options import Count, Positive

#: The layers of a block that get an adapter.
_LAYERS = ("attn", "qkv"), ("mlp", "fc2")


class Adapter(LinearHead):
    """Low-rank adapters (Hu et al., 2022) on the last four blocks of a vision transformer.

    A new expert starts as a head on the frozen features. `ensemble.adapting` adds the adapters.

    Parameters
    ----------
    features : the `timm` features that all tasks share; by default the ensemble's.
    rank, epochs, lr : of the adapters, which AdamW trains.
    """

    features: Timm

    def __init__(
        self,
        features: str | Features = "timm",
        rank: Count = 8,
        epochs: Count = 6,
        lr: Positive = 4e-3,
    ) -> None:
        super().__init__(features)
        self.rank, self.epochs, self.lr = rank, epochs, lr

    def prepare(self, samples: Samples) -> Architecture:
        if not is_adaptable(super().prepare(samples).features):
            name = getattr(self.features, "model", type(self.features).__name__)
            raise TceemError(
                f"The expert adapter needs a plain vision transformer of timm's, such as the "
                f"default DINOv2-small, and {name} is none. Use the expert head."
            )
        return self

    def head(self) -> LinearHead:
        """This architecture without its adapters."""
        plain = LinearHead()
        plain.features, plain.shape = self.features, self.shape
        return plain

    def __call__(self, outputs: int, pretrained: bool = True) -> nn.Module:
        head: Any = super().__call__(outputs, pretrained)
        if pretrained:
            return head
        return Adapted(self.features, head.network, Tail(self, outputs))


def is_adaptable(features: Features | None) -> bool:
    if not (type(features) is Timm and features.has_tail):
        return False
    blocks = tail_blocks(features.network[1])
    return all(hasattr(getattr(b, part, None), name) for b in blocks for part, name in _LAYERS)


class Tail(nn.Module):
    """From the trunk's tokens to logits. It holds a task's own weights, and no shared ones."""

    centre: Tensor
    #: From 0 to 1: how far held-out samples put it ahead of the frozen features.
    lead: Tensor

    def __init__(self, architecture: Adapter, outputs: int) -> None:
        super().__init__()
        blocks, (width,) = tail_blocks(architecture.features.network[1]), architecture.shape
        layers = (getattr(getattr(b, part), name) for b in blocks for part, name in _LAYERS)
        self.adapters = nn.ModuleList(_LowRank(layer, architecture.rank) for layer in layers)
        self.head = Linear(width, outputs)
        nn.init.zeros_(self.head.weight)
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("lead", torch.zeros(()))

    def forward(self, backbone: Timm, tokens: Tensor) -> Tensor:
        blocks = _with_adapters(tail_blocks(backbone.network[1]), list(self.adapters))
        return self.classify(backbone.tail(tokens, blocks))

    def classify(self, features: Tensor) -> Tensor:
        return self.head((features - self.centre) * len(self.centre) ** 0.5)


class Adapted(Head):
    """Answers by its `tail`. Its head on the frozen features stays, for merging to distil."""

    backbone: Timm

    def __init__(self, backbone: Timm, network: nn.Module, tail: Tail) -> None:
        super().__init__(backbone, network)
        self.tail = tail

    def read_samples(self, samples: Samples) -> Tensor:
        batches = self.backbone.token_batches(samples)
        return torch.cat([self.tail(self.backbone, tokens) for tokens in batches])


class _LowRank(nn.Module):
    def __init__(self, layer: nn.Linear, rank: int) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.randn(rank, layer.in_features) / layer.in_features**0.5)
        self.up = nn.Parameter(torch.zeros(layer.out_features, rank))

    def added_to(self, layer: Any) -> Any:
        if torch.is_grad_enabled():  # the gradient of a whole matrix would cost a third more
            return lambda inputs: layer(inputs) + F.linear(F.linear(inputs, self.down), self.up)
        weight = torch.addmm(layer.weight, self.up, self.down)
        return lambda inputs: F.linear(inputs, weight, layer.bias)


def _with_adapters(blocks: Sequence[nn.Module], adapters: Sequence[Any]) -> list[nn.Module]:
    """Stand-ins for the shared `blocks`."""
    remaining, result = iter(adapters), []
    for block in blocks:
        for part, name in _LAYERS:
            holder = getattr(block, part)
            layer = next(remaining).added_to(getattr(holder, name))
            block = with_children(block, **{part: with_children(holder, **{name: layer})})
        result.append(block)
    return result
