"""Cutting a network into a trunk that tasks share and a tail that each task tunes."""

from typing import Any

from torch import Tensor, nn

from tceem_avalanche.errors import TceemError


class _Tokens(nn.Module):
    """A vision transformer up to its remaining blocks."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return self.model.forward_features(images)


class _Pool(nn.Module):
    def __init__(self, kind: str, prefix_tokens: int) -> None:
        super().__init__()
        self.kind, self.prefix_tokens = kind, prefix_tokens

    def forward(self, tokens: Tensor) -> Tensor:
        from timm.models.vision_transformer import global_pool_nlc

        return global_pool_nlc(tokens, self.kind, self.prefix_tokens)


def split_network(network: nn.Module, blocks: int) -> tuple[nn.Module, nn.Module]:
    """The trunk, and the tail with the last `blocks` stages that have weights.

    `network` is taken apart in the process.
    """
    from timm.models import ResNet, VisionTransformer

    def stages(module: Any) -> list[nn.Module]:
        if type(module) in (nn.Sequential, ResNet):
            return [stage for child in module.children() for stage in stages(child)]
        if type(module) is VisionTransformer and module.attn_pool is None:
            pools_all = getattr(module, "pool_include_prefix", False)
            pool = _Pool(module.global_pool, 0 if pools_all else module.num_prefix_tokens)
            *body, last = module.blocks
            ending = nn.Sequential(last, module.norm, pool, module.fc_norm)
            module.blocks, module.norm, module.fc_norm = nn.Sequential(), nn.Identity(), None
            return [_Tokens(module), *body, ending]
        return [module]

    layers = stages(network)
    weighted = [i for i, layer in enumerate(layers) if list(layer.parameters())]
    if blocks >= len(weighted):
        raise TceemError(
            f"Cannot tune only the last {blocks} blocks: this backbone splits into "
            f"{len(weighted)}. Vision transformers, ResNets and nn.Sequential modules can be "
            "split; leave blocks out to tune the whole network."
        )
    cut = weighted[-blocks]
    return nn.Sequential(*layers[:cut]), nn.Sequential(*layers[cut:])
