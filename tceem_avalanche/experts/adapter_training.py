"""The training loop of a task's adapters. Its settings were chosen on validation data."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.experts.adapters import Adapter, Tail
from tceem_avalanche.progress import track

_BATCH, _SMOOTHING = 16, 0.1
#: A step sees this share of an image's patches. That halves its cost, and curbs overfitting.
_KEPT = 0.5
_HEAD_BATCH, _HEAD_EPOCHS, _HEAD_STEPS, _HEAD_RATE = 32, 10, 2000, 1e-3


@torch.enable_grad()
def probed(architecture: Adapter, samples: Samples) -> Tail:
    """A tail whose adapters change nothing yet, with a head fitted to the frozen features."""
    features, targets = samples.features_of(architecture.features), _targets(samples)
    tail = Tail(architecture, len(samples.classes)).to(samples.device)
    tail.centre = features.mean(0)
    optimizer = torch.optim.Adam(tail.head.parameters(), _HEAD_RATE, fused=True)
    for rows in _batches(len(samples), _HEAD_BATCH, _HEAD_EPOCHS)[:_HEAD_STEPS]:
        _step(optimizer, tail.classify(features[rows]), targets[rows])
    return tail


@torch.enable_grad()
def adapt(tail: Tail, architecture: Adapter, samples: Samples) -> None:
    """Train `tail` on the trunk's tokens, a shard at a time if they are too many to hold."""
    backbone, targets = architecture.features, _targets(samples)
    shards = torch.randperm(len(samples)).tensor_split(-(-len(samples) // backbone.most_rows))
    groups = [{"params": part.parameters()} for part in (tail.adapters, tail.head)]
    optimizer = torch.optim.AdamW(groups, fused=True)
    steps = architecture.epochs * sum(-(-len(shard) // _BATCH) for shard in shards)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, [architecture.lr, _HEAD_RATE], steps + 1, pct_start=0.15, cycle_momentum=False
    )
    prefix: Any = backbone.network[1].num_prefix_tokens
    for shard in shards:
        tokens, own = backbone.tokens(samples.subset(shard)), targets[shard]
        for rows in track(_batches(len(shard), _BATCH, architecture.epochs), "Training adapters"):
            _step(optimizer, tail(backbone, _thinned(tokens[rows], prefix)), own[rows])
            schedule.step()
        del tokens


def _targets(samples: Samples) -> Tensor:
    return torch.searchsorted(samples.classes, samples.labels)


def _batches(count: int, size: int, epochs: int) -> list[Tensor]:
    return [rows for _ in range(epochs) for rows in torch.randperm(count).split(size)]


def _step(optimizer: torch.optim.Optimizer, logits: Tensor, targets: Tensor) -> None:
    optimizer.zero_grad()
    F.cross_entropy(logits, targets, label_smoothing=_SMOOTHING).backward()
    optimizer.step()


def _thinned(tokens: Tensor, prefix: int) -> Tensor:
    """The first `prefix` tokens of each image, and a random choice of its patches."""
    count, length, _ = tokens.shape
    kept = max(1, round(_KEPT * (length - prefix)))
    patches = prefix + torch.rand(count, length - prefix).argsort(1)[:, :kept]
    chosen = torch.cat([torch.arange(prefix).expand(count, -1), patches], 1)
    return tokens.take_along_dim(chosen[:, :, None].to(tokens.device), 1)
