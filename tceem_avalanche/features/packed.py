"""A frozen vision transformer whose linear layers are made ready for the processor once."""

import copy
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn

from tceem_avalanche.devices import PackedLinear
from tceem_avalanche.state import weights_stamp

_TWINS: WeakKeyDictionary[nn.Module, tuple[Any, nn.Module]] = WeakKeyDictionary()


@torch.no_grad()
def packed(model: Any, dtype: torch.dtype) -> nn.Module:
    """A stand-in for `model` that multiplies in `dtype`. It is made again if the weights change."""
    stamp = weights_stamp(model), dtype
    if model not in _TWINS or _TWINS[model][0] != stamp:
        blocks = nn.Sequential(*(_packed_block(block, dtype) for block in model.blocks))
        _TWINS[model] = stamp, with_children(model, blocks=blocks)
    return _TWINS[model][1]


def _packed_block(block: Any, dtype: torch.dtype) -> nn.Module:
    """Norms, attention and the sums of the branches stay float32."""
    from timm.layers import Mlp
    from timm.models.vision_transformer import Attention, Block

    if not (type(block) is Block and type(block.attn) is Attention and type(block.mlp) is Mlp):
        return block

    def layer(linear: Any, keeps_type: bool, scaling: nn.Module | None = None) -> nn.Module:
        gain = getattr(scaling, "gamma", linear.weight.new_ones(1))
        bias = None if linear.bias is None else linear.bias * gain
        return PackedLinear(linear.weight * gain[:, None], bias, dtype, keeps_type)

    attn, mlp, skip = block.attn, block.mlp, nn.Identity()
    attn = with_children(attn, qkv=layer(attn.qkv, False), proj=layer(attn.proj, True, block.ls1))
    first = layer(mlp.fc1, keeps_type=type(mlp.norm) is nn.Identity)
    mlp = with_children(mlp, fc1=first, fc2=layer(mlp.fc2, True, block.ls2))
    return with_children(block, attn=attn, mlp=mlp, ls1=skip, ls2=skip)


def with_children(module: nn.Module, **children: Any) -> nn.Module:
    """A stand-in for `module`, which stays as it is for other tasks and threads."""
    twin = copy.copy(module)
    twin._modules = {**module._modules, **children}
    return twin
