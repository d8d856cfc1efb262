"""Testing an expert in Avalanche's loop, on samples that join its training late."""

from typing import Any

import torch
from torch import Tensor, nn

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.learning.experts import tested_on
from tceem_avalanche.learning.folds import first_fold, late_epochs


def early_rows(samples: Samples) -> list[int]:
    """The rows of an early epoch. Others stand in for the first fold, so it has as many steps."""
    rows = torch.arange(len(samples))
    numbered = Samples(rows, samples.labels.cpu(), groups=samples.groups, held_out=samples.held_out)
    rest, held_out = first_fold(numbered)
    if rest is not numbered:
        rows[held_out.inputs] = rest.take(torch.randint(len(rest), (len(held_out),)))
    return rows.tolist()


class LateJoin:
    """Puts the loader `early` in the place of `whole` until the expert has been tested."""

    def __init__(self, samples: Samples, epochs: int, whole: Any, early: Any) -> None:
        self._held_out, self._early_epochs = first_fold(samples)[1], epochs - late_epochs(epochs)
        self._whole, self._early = whole, early
        self._done = 0
        self._tested: Tensor | None = None

    def next_loader(self, loader: Any, expert: nn.Module) -> Any:
        """For the coming epoch. A `loader` that a plugin has brought ends the early epochs."""
        if self._early is not None and loader is self._whole and self._done < self._early_epochs:
            self._done += 1
            return self._early
        self.tested(expert)
        return loader

    def tested(self, expert: nn.Module) -> Tensor | None:
        """The logits for the held-out samples, from when the early epochs ended, if any ran."""
        if self._early is not None and self._done:
            self._tested = tested_on(self._held_out, expert)
        self._early = None
        return self._tested
