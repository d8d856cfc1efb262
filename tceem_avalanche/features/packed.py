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
    attn, mlp, skip = block.attn, block.mlp, nn.Identity()
    if any(type(linear) is not nn.Linear for linear in (attn.qkv, attn.proj, mlp.fc1, mlp.fc2)):
        return block

    def layer(linear: Any, scaling: Any = None, keeps_type: bool = True) -> nn.Module:
        gain = getattr(scaling, "gamma", linear.weight.new_ones(1))
        bias = None if linear.bias is None else linear.bias * gain
        return PackedLinear(linear.weight * gain[:, None], bias, dtype, keeps_type)

    qkv = layer(attn.qkv, keeps_type=False)
    fc1 = layer(mlp.fc1, keeps_type=type(mlp.norm) is nn.Identity)
    attn = with_children(attn, qkv=qkv, proj=layer(attn.proj, block.ls1))
    mlp = with_children(mlp, fc1=fc1, fc2=layer(mlp.fc2, block.ls2))
    return with_children(block, attn=attn, mlp=mlp, ls1=skip, ls2=skip)


def with_children(module: nn.Module, **children: Any) -> nn.Module:
    """A stand-in for `module`, which stays as it is for other tasks and threads."""
    twin = copy.copy(module)
    twin._modules = {**module._modules, **children}
    return twin
