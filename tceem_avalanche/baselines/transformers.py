"""What the published methods add to a frozen vision transformer: adapters and prompts."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tceem_avalanche.baselines.stepwise import among
from tceem_avalanche.devices import fast_products
from tceem_avalanche.errors import TceemError
from tceem_avalanche.features.transformer import block_features

#: The images in one pass that needs no gradients.
BATCH = 64


def is_transformer(network: Any) -> bool:
    """Whether a `timm_network` is a plain vision transformer."""
    from timm.models.vision_transformer import Block, VisionTransformer

    model = network[1]
    return isinstance(model, VisionTransformer) and all(type(b) is Block for b in model.blocks)


class FrozenTransformer(nn.Module):
    """A frozen `timm_network` that also takes further tokens, or adapters."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        if not is_transformer(network):
            raise TceemError(
                "This method needs a plain vision transformer. Name one with --backbone."
            )
        self.preprocess, self.vit = network.requires_grad_(False).eval()
        self.width: int = self.vit.embed_dim

    def train(self, mode: bool = True) -> FrozenTransformer:
        return super().train(False)

    @torch.no_grad()
    def query(self, images: Tensor) -> Tensor:
        """The features without a prompt, at unit length."""
        with fast_products(images.device):
            return F.normalize(self.vit(self.preprocess(images)))

    def prompted(self, images: Tensor, prompts: Tensor) -> tuple[Tensor, Tensor]:
        """For prompts (n, length, width): the pooled features, and the prompts' mean output."""
        vit, length = self.vit, prompts.shape[1]
        with fast_products(images.device):
            tokens = torch.cat([prompts, self._tokens(images)], 1)
            tokens = vit.norm(vit.blocks(vit.norm_pre(tokens)))
            pooled = vit.forward_head(tokens[:, length:], pre_logits=True)
        return pooled, tokens[:, :length].mean(1)

    def adapted(self, images: Tensor, adapters: Any, middle: bool = False) -> Tensor:
        """The features with one of the `adapters` beside each block's perceptron.

        They are the pooled output or, with `middle`, those that `Timm` takes from two blocks.
        """
        vit = self.vit
        blocks = [_WithAdapter(*pair) for pair in zip(vit.blocks, adapters, strict=True)]
        with fast_products(images.device):
            tokens = vit.norm_pre(self._tokens(images))
            if middle:
                return block_features(vit, blocks, tokens)
            return vit.forward_head(vit.norm(nn.Sequential(*blocks)(tokens)), pre_logits=True)

    def _tokens(self, images: Tensor) -> Tensor:
        return self.vit._pos_embed(self.vit.patch_embed(self.preprocess(images)))


class _WithAdapter(nn.Module):
    def __init__(self, block: nn.Module, adapter: nn.Module) -> None:
        super().__init__()
        self.block, self.adapter = block, adapter

    def forward(self, tokens: Tensor) -> Tensor:
        block: Any = self.block
        tokens = tokens + block.ls1(block.attn(block.norm1(tokens)))
        return tokens + block.ls2(block.mlp(block.norm2(tokens))) + 0.1 * self.adapter(tokens)


def adapters_for(vit: Any, width: int = 64) -> nn.ModuleList:
    """AdaptFormer (Chen et al., 2022): a bottleneck of `width` for each block, at first 0."""
    adapters = nn.ModuleList()
    for _ in vit.blocks:
        down, up = nn.Linear(vit.embed_dim, width), nn.Linear(width, vit.embed_dim)
        for weight in down.bias, up.weight, up.bias:
            nn.init.zeros_(weight)
        adapters.append(nn.Sequential(down, nn.ReLU(), nn.Dropout(0.1), up))
    return adapters


class Adapted(nn.Module):
    """The features of a `timm_network` under one set of adapters, which alone can train."""

    #: Whether it reads a middle block too, in place of the pooled output.
    middle = False

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.backbone = FrozenTransformer(network)
        self.adapters = adapters_for(self.backbone.vit)

    def forward(self, images: Tensor) -> Tensor:
        return self.backbone.adapted(images, self.adapters, self.middle)


class CosineHead(nn.Linear):
    """The cosines between `width` features and a vector for each of `classes`, times one scale."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__(width, classes, bias=False)
        self.scale = nn.Parameter(torch.ones(()))

    def forward(self, features: Tensor) -> Tensor:
        return self.scale * F.normalize(features) @ F.normalize(self.weight).T


class Adapting(nn.Module):
    """RanPAC's first phase: `adapted` under a cosine classifier for these `classes`."""

    def __init__(self, adapted: Adapted, classes: Tensor) -> None:
        super().__init__()
        self.adapted, self.classes = adapted, classes.tolist()
        self.head = CosineHead(adapted.backbone.width, len(classes))

    def forward(self, images: Tensor) -> Tensor:
        return among(self.head(self.adapted(images)), self.classes, max(self.classes) + 1)
