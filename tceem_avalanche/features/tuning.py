"""The training loop of the paper's feature extractor."""

import time
from collections.abc import Callable
from datetime import timedelta

import torch
from torch import Tensor
from torch.nn import functional as F

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.errors import TceemError
from tceem_avalanche.features.backbone import mixed_precision
from tceem_avalanche.features.losses import total_loss
from tceem_avalanche.progress import console, track

_ANNOUNCE_SECONDS = 30


def tune(
    network: Callable[[Tensor], Tensor],
    optimizer: torch.optim.Optimizer,
    samples: Samples,
    epochs: int,
    batch: int,
    tau: float,
) -> None:
    """Minimise equation 6 over pairs of one class, with the centre recomputed every epoch."""

    def embed(inputs: Tensor) -> Tensor:
        with mixed_precision(samples.device):
            return F.normalize(network(inputs.float()).flatten(1).float())

    def backward(pairs: Tensor, centre: Tensor | float) -> None:
        optimizer.zero_grad()
        embeddings = embed(pairs)
        total_loss(embeddings[0::2], embeddings[1::2], torch.as_tensor(centre), tau).backward()

    trial = samples.subset(torch.arange(2 * batch) % len(samples)).inputs
    _announce(lambda: backward(trial, 0.0), epochs * -(-len(samples) // batch), samples.device)
    for _ in track(range(epochs), "Tuning the extractor"):
        with torch.no_grad():
            sums = [embed(inputs).sum(0) for inputs in samples.batches(2 * batch)]
        centre = F.normalize(torch.stack(sums).sum(0), dim=0)
        if not centre.isfinite().all():
            raise TceemError("Tuning the feature extractor diverged. Lower its learning rate.")
        for pairs in samples.subset(same_class_pairs(samples.labels.cpu())).batches(2 * batch):
            backward(pairs, centre)
            optimizer.step()
    optimizer.zero_grad()


def same_class_pairs(labels: Tensor) -> Tensor:
    """Every row once in random order, each followed by another row of its class."""
    partners = torch.empty_like(labels)
    for label in labels.unique():
        (rows,) = torch.where(labels == label)
        ring = rows[torch.randperm(len(rows))]
        partners[ring] = ring.roll(1)
    anchors = torch.randperm(len(labels))
    return torch.stack([anchors, partners[anchors]], 1).flatten()


def _announce(step: Callable[[], None], steps: int, device: torch.device) -> None:
    for _ in range(2):  # the first step also sets kernels up
        start = time.perf_counter()
        step()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
    # The pass for the centre adds a forward over half as many images: about a sixth.
    seconds = (time.perf_counter() - start) * steps * 7 / 6
    if seconds > _ANNOUNCE_SECONDS:
        estimate = timedelta(seconds=round(seconds))
        console.print(f"Tuning this task's extractor will take about {estimate} on {device}.")
