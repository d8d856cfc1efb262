"""Low-rank adapters (Hu et al., 2022) for a vision transformer: their mean, and folding it in."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from tceem_avalanche.devices import one_thread
from tceem_avalanche.features.base import Features
from tceem_avalanche.features.packed import with_children
from tceem_avalanche.features.pretrained import Timm
from tceem_avalanche.state import Component, state_digest

#: The layers of a block that get an adapter.
LAYERS = ("attn", "qkv"), ("mlp", "fc2")


@dataclass(frozen=True, eq=False)
class Adapters(Component):
    """Adds ``ups[i] @ downs[i]`` to the weights of a backbone's i-th adapted layer.

    If there are fewer pairs than layers, they belong to the last layers. With one more axis in
    front, they hold a set for each image of a batch.

    Parameters
    ----------
    downs : for each layer, (rank, its inputs).
    ups : for each layer, (its outputs, rank).
    """

    downs: list[Tensor]
    ups: list[Tensor]

    @classmethod
    def initial(cls, backbone: Timm, rank: int) -> Self:
        """Adapters of this `rank` that leave `backbone` as it is.

        Every task starts from the same ones, so that what tasks learn alike adds up in their mean.
        """
        generator, downs, ups = torch.Generator().manual_seed(0), [], []
        for layer in adapted_layers(backbone):
            down = torch.randn(rank, layer.in_features, generator=generator)
            downs.append(down.to(layer.weight.device) / layer.in_features**0.5)
            ups.append(layer.weight.new_zeros(layer.out_features, rank))
        return cls(downs, ups)

    @classmethod
    def mean(cls, parts: Sequence[Adapters]) -> Self:
        """Adapters that add the mean of what `parts` add. Their order changes no bit of it."""
        parts = sorted(parts, key=state_digest)
        downs = zip(*(part.downs for part in parts), strict=True)
        ups = zip(*(part.ups for part in parts), strict=True)
        return cls(list(map(torch.cat, downs)), [torch.cat(own, 1) / len(parts) for own in ups])

    @classmethod
    def stacked(cls, parts: Sequence[Adapters]) -> Self:
        """`parts` along a first axis. Zeros fill up the lower ranks."""
        downs = zip(*(part.downs for part in parts), strict=True)
        ups = zip(*([up.T for up in part.ups] for part in parts), strict=True)
        return cls(
            [pad_sequence(list(own), batch_first=True) for own in downs],
            [pad_sequence(list(own), batch_first=True).mT.contiguous() for own in ups],
        )

    def at(self, positions: Tensor) -> Adapters:
        """Those of `stacked` adapters at these `positions`."""
        return Adapters(
            [down[positions] for down in self.downs], [up[positions] for up in self.ups]
        )

    def beside(self, blocks: Sequence[nn.Module]) -> list[nn.Module]:
        """Stand-ins for `blocks` that run the adapters next to their layers, as training needs."""
        return self._replacing(blocks, _Beside)

    def folded_into(self, backbone: Timm) -> Timm:
        """A copy of `backbone` with the changed weights. It shares all others."""
        preprocess, model = backbone.network
        with torch.inference_mode(False), torch.no_grad(), one_thread():
            blocks = nn.Sequential(*self._replacing(blocks_of(backbone), _folded))
        twin = copy.copy(backbone)
        twin.network = nn.Sequential(preprocess, with_children(model, blocks=blocks))
        return twin

    def _replacing(
        self, blocks: Sequence[nn.Module], change: Callable[[nn.Linear, Tensor, Tensor], nn.Module]
    ) -> list[nn.Module]:
        first = len(blocks) - len(self.downs) // len(LAYERS)
        pairs, result = zip(self.downs, self.ups, strict=True), list(blocks[:first])
        for block in blocks[first:]:
            for part, name in LAYERS:
                holder = getattr(block, part)
                layer = change(getattr(holder, name), *next(pairs))
                block = with_children(block, **{part: with_children(holder, **{name: layer})})
            result.append(block)
        return result


def is_adaptable(features: Features | None) -> bool:
    """Whether `features` are a prepared vision transformer that has the `LAYERS`."""
    if not (type(features) is Timm and features.is_transformer):
        return False
    return all(type(layer) is nn.Linear for layer in adapted_layers(features))


def blocks_of(backbone: Timm) -> list[nn.Module]:
    """The frozen blocks of the vision transformer `backbone`."""
    model: Any = backbone.network[1]
    return list(model.blocks)


def adapted_layers(backbone: Timm) -> list[Any]:
    """The `LAYERS` of each block of `backbone`, in order; None where a block lacks one."""
    blocks = blocks_of(backbone)
    return [getattr(getattr(b, part, None), name, None) for b in blocks for part, name in LAYERS]


class _Beside(nn.Module):
    def __init__(self, layer: nn.Linear, down: Tensor, up: Tensor) -> None:
        super().__init__()
        self.layer, self.down, self.up = layer, down, up

    def forward(self, inputs: Tensor) -> Tensor:
        if self.down.ndim == 3:
            return self.layer(inputs) + inputs @ self.down.mT @ self.up.mT
        return self.layer(inputs) + F.linear(F.linear(inputs, self.down), self.up)


def _folded(layer: nn.Linear, down: Tensor, up: Tensor) -> nn.Module:
    twin = with_children(layer)
    weight = nn.Parameter(torch.addmm(layer.weight, up, down), requires_grad=False)
    twin._parameters = {**layer._parameters, "weight": weight}
    return twin
