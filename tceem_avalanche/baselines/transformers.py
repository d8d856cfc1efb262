"""What the published methods add to a frozen vision transformer: adapters and prompts."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tceem_avalanche.baselines.stepwise import among
from tceem_avalanche.devices import fast_products
from tceem_avalanche.errors import TceemError


def is_transformer(network: Any) -> bool:
    """Whether a `timm_network` is a plain vision transformer."""
    from timm.models.vision_transformer import Block, VisionTransformer

    model = network[1]
    return isinstance(model, VisionTransformer) and all(type(b) is Block for b in model.blocks)


class Promptable(nn.Module):
    """A frozen `timm_network` that also takes further tokens."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        if not is_transformer(network):
            raise TceemError("Prompts need a plain vision transformer. Name one with --backbone.")
        self.preprocess, self.vit = network.requires_grad_(False).eval()
        self.width: int = self.vit.embed_dim

    def train(self, mode: bool = True) -> Promptable:
        return super().train(False)

    @torch.no_grad()
    def query(self, images: Tensor) -> Tensor:
        """The features without a prompt, at unit length."""
        with fast_products(images.device):
            return F.normalize(self.vit(self.preprocess(images)))

    def forward(self, images: Tensor, prompts: Tensor) -> tuple[Tensor, Tensor]:
        """For prompts (n, length, width): the pooled features, and the prompts' mean output."""
        vit, length = self.vit, prompts.shape[1]
        with fast_products(images.device):
            tokens = vit._pos_embed(vit.patch_embed(self.preprocess(images)))
            tokens = vit.norm(vit.blocks(vit.norm_pre(torch.cat([prompts, tokens], 1))))
            pooled = vit.forward_head(tokens[:, length:], pre_logits=True)
        return pooled, tokens[:, :length].mean(1)


class AdaptedBlock(nn.Module):
    """AdaptFormer (Chen et al., 2022): a bottleneck beside the block's perceptron."""

    def __init__(self, block: Any, width: int, bottleneck: int = 64) -> None:
        super().__init__()
        self.block = block
        down, up = nn.Linear(width, bottleneck), nn.Linear(bottleneck, width)
        for weight in down.bias, up.weight, up.bias:
            nn.init.zeros_(weight)
        self.adapter = nn.Sequential(down, nn.ReLU(), nn.Dropout(0.1), up)

    def forward(self, tokens: Tensor) -> Tensor:
        block = self.block
        with fast_products(tokens.device):
            tokens = tokens + block.ls1(block.attn(block.norm1(tokens)))
            return tokens + block.ls2(block.mlp(block.norm2(tokens))) + 0.1 * self.adapter(tokens)


class Adapting(nn.Module):
    """RanPAC's first phase: `network` gains an adapter in each block, under a cosine classifier."""

    def __init__(self, network: Any, classes: Tensor) -> None:
        super().__init__()
        vit = network.requires_grad_(False)[1]
        vit.blocks = nn.Sequential(*(AdaptedBlock(block, vit.embed_dim) for block in vit.blocks))
        self.network, self.classes = network, classes.tolist()
        self.head = nn.Linear(vit.embed_dim, len(classes), bias=False)
        self.scale = nn.Parameter(torch.ones(()))

    def forward(self, images: Tensor) -> Tensor:
        cosines = F.normalize(self.network(images)) @ F.normalize(self.head.weight).T
        return among(self.scale * cosines, self.classes, max(self.classes) + 1)
