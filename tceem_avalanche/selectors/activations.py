from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tceem_avalanche.data.concealing import concealed
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.features.pixels import Pixels
from tceem_avalanche.options import Count
from tceem_avalanche.selectors.base import InDomainModel
from tceem_avalanche.selectors.subspace import Subspace
from tceem_avalanche.selectors.view import View

_ROWS, _BATCH, _MOST_VALUES = 4000, 128, 4096


class Activations(InDomainModel):
    """A `subspace` of what the task's own expert computes, for inputs of any kind.

    It reads the input of the expert's last linear layer, and the mean size of each convolution's
    outputs. Each task has its own space, so a score is in deviations of the task's own scores.
    """

    uses_features = False
    reads_expert = conceals = True

    def __init__(self, rank: Count = 32) -> None:
        self.rank = rank

    def fit(self, samples: View) -> None:
        samples = samples.at_most(_ROWS)
        # Padding would change the means over positions.
        self.convolutions = -1 not in samples.shape
        rows, widths = self._read(samples)
        spreads = [part.var(0, correction=0).sum().sqrt() for part in rows.split(widths, 1)]
        self.scales = torch.cat(
            [
                (1 / (float(s) or 1.0)) * rows.new_ones(w)
                for s, w in zip(spreads, widths, strict=True)
            ]
        )
        rows = concealed(rows * self.scales, samples.labels)
        rest, held_out = View(
            Samples(rows, samples.labels, groups=samples.groups), Pixels()
        ).split()
        self.model = Subspace(self.rank, prior=10, clusters=1, shortlist=False)
        self.model.fit(rest)
        own = self.model.score(held_out if len(held_out) else rest)
        self.centre, self.spread = float(own.mean()), max(float(own.std(correction=0)), 0.1)

    def score(self, samples: View) -> Tensor:
        rows = self._read(samples)[0] * self.scales
        return (self.model.score(View(Samples(rows), Pixels())) - self.centre) / self.spread

    def _read(self, samples: View) -> tuple[Tensor, list[int]]:
        """The activations (n, d), and how many of the d come from each layer."""
        widths: list[int] = []

        def read(inputs: Tensor) -> Tensor:
            parts = _activations(samples.experts[-1], inputs, self.convolutions)
            widths[:] = [part.shape[1] for part in parts]
            return torch.cat(parts, 1).float()

        return samples.map(read, _BATCH), widths


def _activations(expert: nn.Module, inputs: Tensor, convolutions: bool) -> list[Tensor]:
    pooled: list[Tensor] = []
    last: list[Tensor] = []

    def keep(_: nn.Module, arguments: Any, output: Tensor, is_linear: bool) -> None:
        given = arguments[0] if is_linear else output
        is_by_input = torch.compiler.is_exporting() or len(given) == len(inputs)
        if is_linear and given.ndim == 2 and is_by_input:
            last[:] = [given[:, :_MOST_VALUES]]
        elif not is_linear and is_by_input:
            pooled.append(given.flatten(2).abs().mean(2))

    kinds = (nn.Linear, *[nn.Conv1d, nn.Conv2d, nn.Conv3d] * convolutions)
    hooks = [
        layer.register_forward_hook(partial(keep, is_linear=isinstance(layer, nn.Linear)))
        for layer in expert.modules()
        if isinstance(layer, kinds)
    ]
    try:
        logits = expert(inputs)
    finally:
        for hook in hooks:
            hook.remove()
    return [*pooled[:3], *pooled[3:][-3:], *(last or [logits])]
