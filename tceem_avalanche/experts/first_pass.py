"""An expert's error on samples that it has not trained on, at no cost in data."""

import torch
from torch import Tensor

from tceem_avalanche.data.samples import HELD_OUT_LIMIT, HELD_OUT_SHARE


class FirstPass:
    """Watches the last batches of the first epoch, each of which is new to the expert."""

    def __init__(self, samples: int) -> None:
        self._left = samples
        self._watched = min(HELD_OUT_LIMIT, HELD_OUT_SHARE * samples)
        self._wrong: list[Tensor] = []

    def see(self, outputs: Tensor, labels: Tensor) -> None:
        """Call this with every training batch, before the expert learns from it."""
        # A plugin such as mixup may have turned the labels into probabilities.
        if 0 < self._left <= self._watched + len(labels) and labels.shape == outputs.shape[:1]:
            self._wrong.append(outputs.argmax(1) != labels)
        self._left -= len(labels)

    @property
    def error(self) -> float | None:
        return float(torch.cat(self._wrong).float().mean()) if self._wrong else None
