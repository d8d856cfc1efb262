"""A rough score for many tasks at once, by which the few that matter are picked."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from tceem_avalanche.selectors.components import principal_components
from tceem_avalanche.state import Component

_MOST_COMPONENTS = 31
_ROWS = 2000


class Outline(Component):
    """One small PCA of a whole task. Its score is minus the log of the squared residual."""

    def __init__(self, features: Tensor, classes: int, balance: float) -> None:
        rows = features[torch.randperm(len(features))[:_ROWS]]
        rank = min(_MOST_COMPONENTS, 5 + 3 * classes, min(rows.shape) // 2)
        self.mean, self.basis, _, _ = principal_components(rows, rank)
        self.offset = balance * rank / len(rows)


def rough_scores(outlines: tuple[Outline, ...], features: Tensor) -> Tensor:
    """(n, outlines), from one matrix product."""
    centre, matrix, shifts, offsets = _stacked(outlines, features.device)
    centred = features - centre
    terms = torch.addmm(shifts, centred, matrix).unflatten(1, (len(outlines), -1))
    residual = centred.square().sum(1, keepdim=True) + terms[..., 0]
    residual -= terms[..., 1:].square().sum(2)
    return offsets - residual.clamp_min(1e-30).log()


@lru_cache(maxsize=2)
def _stacked(outlines: tuple[Outline, ...], device: torch.device) -> tuple[Tensor, ...]:
    """Per task, a column for |x - mean|² - |x|², then its components."""
    means = torch.stack([outline.mean for outline in outlines])
    centre, width = means.mean(0), max(outline.basis.shape[1] for outline in outlines)
    blocks, shifts = [], []
    for outline, mean in zip(outlines, means - centre, strict=True):
        basis = F.pad(outline.basis, (0, width - outline.basis.shape[1]))
        blocks += [-2 * mean[:, None], basis]
        shifts += [mean.square().sum()[None], -mean @ basis]
    offsets = centre.new_tensor([outline.offset for outline in outlines])
    return centre, torch.cat(blocks, 1), torch.cat(shifts), offsets
