"""The paper's losses for the feature extractor, equations 2 to 6, on unit-length embeddings."""

import torch
from torch import Tensor
from torch.nn import functional as F


def centre_loss(embeddings: Tensor, centre: Tensor) -> Tensor:
    """Equation 3, averaged over the rows."""
    return (embeddings - centre).square().sum(1).mean()


def mean_shifted_loss(first: Tensor, second: Tensor, centre: Tensor, tau: float) -> Tensor:
    """Equation 5, averaged over all 2N rows; row i of `first` and of `second` share a class.

    The shifted embedding is divided by its norm, as in the authors' code, and not by the squared
    norm that equation 4 prints.
    """
    shifted = F.normalize(torch.cat([first, second]) - centre)
    rows = torch.arange(len(shifted), device=shifted.device)
    similarity = (shifted @ shifted.T / tau).masked_fill(rows[:, None] == rows, -torch.inf)
    return F.cross_entropy(similarity, rows.roll(len(first)))


def total_loss(first: Tensor, second: Tensor, centre: Tensor, tau: float) -> Tensor:
    """Equation 6."""
    pull = centre_loss(first, centre) + centre_loss(second, centre)
    return pull + mean_shifted_loss(first, second, centre, tau)
