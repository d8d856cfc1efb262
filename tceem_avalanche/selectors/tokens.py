"""A vision transformer's tokens, block by block, for selectors that want more than its features."""

from functools import partial, singledispatch
from typing import Any, cast

import torch
from torch import Tensor

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.devices import fast_products
from tceem_avalanche.errors import TceemError
from tceem_avalanche.features.base import Features
from tceem_avalanche.features.pretrained import Timm
from tceem_avalanche.features.transformer import is_plain_transformer

_NO_TOKENS = (
    "This selector reads tokens, which only a plain vision transformer has. Keep its "
    "uses_features true, and give it one, as with features=timm or --backbone."
)


@singledispatch
def block_tokens(extractor: Features | None, samples: Samples, block: int) -> Tensor:
    """What `block` of the transformer under `extractor` gives for `samples`, (n, tokens, width)."""
    if extractor is None:
        raise TceemError(_NO_TOKENS)
    return block_tokens(extractor.base, samples, block)


@block_tokens.register
def _(extractor: Timm, samples: Samples, block: int) -> Tensor:
    if not is_plain_transformer(model := extractor.network[1]):
        raise TceemError(_NO_TOKENS)
    if not -(count := len(cast(Any, model).blocks)) <= block < count:
        raise TceemError(f"There is no block {block}: {extractor.model} has 0 to {count - 1}.")
    return samples.map(partial(_of_batch, extractor, block % count), extractor.batch_size)


@torch.no_grad()
def _of_batch(backbone: Timm, block: int, images: Tensor) -> Tensor:
    preprocess, model = cast(Any, backbone.network)
    with fast_products(images.device, backbone.precision == "auto"):
        [(patches, prefix)] = model.forward_intermediates(
            preprocess(images.float()),
            indices=[block],
            return_prefix_tokens=True,
            stop_early=True,
            output_fmt="NLC",
            intermediates_only=True,
        )
    return torch.cat([prefix, patches], 1)
