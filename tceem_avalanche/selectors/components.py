"""Leading principal components, at a cost that is linear in the number of samples."""

from typing import NamedTuple

import torch
from torch import Tensor


class Components(NamedTuple):
    mean: Tensor  # (d,)
    basis: Tensor  # (d, rank), orthonormal
    variances: Tensor  # (rank,)
    total: float  # the variance over all directions


def principal_components(rows: Tensor, rank: int) -> Components:
    mean = rows.mean(0)
    centred = rows - mean
    rank = min(rank, len(rows) - 1, rows.shape[1])
    _, singular, basis = torch.svd_lowrank(centred, q=min(rank + 20, *rows.shape), niter=2)
    variances = singular[:rank].square() / len(rows)
    total = float(centred.norm(dim=1).square().mean())
    return Components(mean, basis[:, :rank].contiguous(), variances, total)
