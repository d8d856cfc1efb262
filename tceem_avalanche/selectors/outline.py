"""A rough score for many tasks at once, by which the few that matter are picked."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from tceem_avalanche.data.concealing import thinned
from tceem_avalanche.devices import product
from tceem_avalanche.selectors.components import principal_components
from tceem_avalanche.selectors.view import View
from tceem_avalanche.state import Component

_MOST_COMPONENTS = 31
_ROWS = 2000


class Outline(Component):
    """One small PCA of a whole task. Its score is minus the log of the squared residual."""

    def __init__(self, features: Tensor, labels: Tensor, balance: float) -> None:
        rows, classes = features[thinned(labels, _ROWS)], len(labels.unique())
        rank = min(_MOST_COMPONENTS, 5 + 3 * classes, min(rows.shape) // 2)
        self.mean, self.basis, _, _ = principal_components(rows, rank)
        self.offset = balance * rank / len(rows)


class Outlines(Component):
    """The scores of many outlines, (n, outlines), from one matrix product."""

    def __init__(self, outlines: Sequence[Outline]) -> None:
        means = torch.stack([outline.mean for outline in outlines])
        self.centre, width = means.mean(0), max(outline.basis.shape[1] for outline in outlines)
        blocks, shifts = [], []
        # Per task, a column for |x - mean|² - |x|², then its components.
        for outline, mean in zip(outlines, means - self.centre, strict=True):
            basis = F.pad(outline.basis, (0, width - outline.basis.shape[1]))
            blocks += [-2 * mean[:, None], basis]
            shifts += [mean.square().sum()[None], -mean @ basis]
        self.matrix, self.shifts = torch.cat(blocks, 1), torch.cat(shifts)
        self.offsets = means.new_tensor([outline.offset for outline in outlines])

    def __call__(self, samples: View) -> Tensor:
        centred = samples.features - self.centre
        terms = product(centred, self.matrix, self.shifts).unflatten(1, (len(self.offsets), -1))
        residual = centred.square().sum(1, keepdim=True) + terms[..., 0]
        residual -= terms[..., 1:].square().sum(2)
        return self.offsets - residual.clamp_min(1e-30).log()
