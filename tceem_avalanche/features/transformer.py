"""A vision transformer in two parts: a trunk, and a tail whose tokens make up the features."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

#: The blocks of the tail. The features come from its first and its last.
TAIL = 4


def is_splittable(model: Any) -> bool:
    """Whether this is a plain vision transformer with a class token, as DINOv2, CLIP and DeiT."""
    from timm.models import VisionTransformer

    return type(model) is VisionTransformer and model.has_class_token and len(model.blocks) > 1


def tail_blocks(model: Any) -> list[nn.Module]:
    return list(model.blocks)[1:][-TAIL:]


def trunk_tokens(model: Any, images: Tensor) -> Tensor:
    """What enters the tail, (n, tokens, width)."""
    [(patches, prefix)] = model.forward_intermediates(
        images,
        indices=[len(model.blocks) - len(tail_blocks(model)) - 1],
        return_prefix_tokens=True,
        stop_early=True,
        output_fmt="NLC",
        intermediates_only=True,
    )
    return torch.cat([prefix, patches], 1)


def tail_features(model: Any, blocks: Iterable[Any], tokens: Tensor) -> Tensor:
    """The class token and the mean patch token after the first and the last of `blocks`.

    The four count alike, and together have unit length.
    """
    outputs = [tokens := block(tokens) for block in blocks]
    parts = []
    for normed in map(model.norm, (outputs[0], outputs[-1])):
        parts += [normed[:, 0], normed[:, model.num_prefix_tokens :].mean(1)]
    return F.normalize(torch.stack(parts, 1), dim=2).flatten(1) / 2


def pooled_features(model: Any, blocks: Iterable[Any], tokens: Tensor) -> Tensor:
    """The model's own output after `blocks`, at unit length."""
    for block in blocks:
        tokens = block(tokens)
    return F.normalize(model.forward_head(model.norm(tokens)))


def last_class_token(features: Tensor) -> Tensor:
    """That part of `tail_features`, at unit length."""
    return 2 * features.chunk(4, 1)[2]
