"""A vision transformer in two steps: from images to tokens, and from tokens to features."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

#: The features come from the last block, and from this one counted from the end.
MIDDLE_BLOCK = 4


def is_plain_transformer(model: Any) -> bool:
    """Whether `model` is a plain vision transformer with a class token, as DINOv2 and CLIP are."""
    from timm.models import VisionTransformer

    return type(model) is VisionTransformer and model.has_class_token and len(model.blocks) > 1


def embedded(model: Any, images: Tensor) -> Tensor:
    """The tokens that enter the first block of `model`, (n, tokens, width), for `images`."""
    return model.norm_pre(model._pos_embed(model.patch_embed(images)))


def block_features(model: Any, blocks: Iterable[nn.Module], tokens: Tensor) -> Tensor:
    """The class token and the mean patch token after the middle and the last of `blocks`.

    The four count alike, and together have unit length. `model` gives the final norm, and
    `tokens` enter the first block.
    """
    blocks, parts = list(blocks), []
    middle = max(1, len(blocks) - MIDDLE_BLOCK)
    for stage in blocks[: middle + 1], blocks[middle + 1 :]:
        for block in stage:
            tokens = block(tokens)
        normed = model.norm(tokens)
        parts += [normed[:, 0], normed[:, model.num_prefix_tokens :].mean(1)]
    return F.normalize(torch.stack(parts, 1), dim=2).flatten(1) / 2


def pooled_features(model: Any, blocks: Iterable[nn.Module], tokens: Tensor) -> Tensor:
    """The own output of `model` at unit length, when `tokens` have passed through `blocks`."""
    for block in blocks:
        tokens = block(tokens)
    return F.normalize(model.forward_head(model.norm(tokens)))
