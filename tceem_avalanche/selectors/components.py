"""Leading principal components, at a cost that is linear in the number of samples."""

from typing import NamedTuple

import torch
from torch import Tensor

from tceem_avalanche.devices import product
from tceem_avalanche.seeding import OWN_GENERATOR


class Components(NamedTuple):
    mean: Tensor  # (d,)
    basis: Tensor  # (d, rank), orthonormal
    variances: Tensor  # (rank,)
    total: float  # the variance over all directions


def principal_components(rows: Tensor, rank: int) -> Components:
    mean = rows.mean(0)
    centred = rows - mean
    rank = min(rank, len(rows) - 1, rows.shape[1])
    # Power iteration from random mixes of the rows. Only the short side is made orthonormal.
    width = min(rank + 20, *rows.shape)
    along = torch.randn(len(rows), width, generator=OWN_GENERATOR.get()).to(rows)
    for _ in range(3):
        basis = torch.linalg.qr(product(along.T, centred).T).Q
        along = product(centred, basis)
    scatter, turn = torch.linalg.eigh(product(along.T, along).cpu().double())
    variances = (scatter.flip(0)[:rank].clamp_min(0) / len(rows)).to(rows.dtype).to(rows.device)
    basis = basis @ turn.flip(1)[:, :rank].to(rows.dtype).to(rows.device)
    return Components(mean, basis, variances, float(centred.norm(dim=1).square().mean()))
