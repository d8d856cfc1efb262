"""The matrix operations that the readout's parts share."""

import torch
from torch import Tensor

from tceem_avalanche.devices import product


def squared_gaps(rows: Tensor, centres: Tensor) -> Tensor:
    """Squared distances (n, k)."""
    lengths = centres.square().sum(1)
    return product(-2 * rows, centres.T, lengths).add_(rows.square().sum(1, True)).clamp_min_(0)


def folded(rows: Tensor, most: int, generator: torch.Generator) -> Tensor:
    """At most `most` sums of the rows with random signs. On average their scatter is the same."""
    sums = rows.new_zeros(min(most, len(rows)), rows.shape[1])
    for part in rows.split(most):
        sums[: len(part)].addcmul_(
            part, torch.randint(2, (len(part), 1), generator=generator) * 2.0 - 1
        )
    return sums


def evened(centred: Tensor) -> Tensor:
    """Rows cut in place to twice the median length, or an odd one would become a direction."""
    lengths = centred.norm(dim=1, keepdim=True).clamp_min(1e-12)
    return centred.mul_((2 * lengths.median() / lengths).clamp_max(1))


def summed(weights: Tensor, columns: Tensor, width: int) -> Tensor:
    """(n, width), with each column of `weights` (n, k) added to the one that `columns` names."""
    sums = weights.new_zeros(weights.shape[0], width)
    return sums.scatter_add(1, columns.expand(weights.shape[0], -1), weights)
