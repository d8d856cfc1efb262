"""The learning rate over the epochs of an experience."""

import math
from typing import Any

from avalanche.core import SupervisedPlugin

from tceem_avalanche.experts.training import Training


class Cosine(SupervisedPlugin):
    """From the full rate down to 0, and anew in each experience and for each new optimizer."""

    _epoch = 0

    def before_training_exp(self, strategy: Any, *args: Any, **kwargs: Any) -> None:
        self._epoch = 0

    def before_training_epoch(self, strategy: Any, *args: Any, **kwargs: Any) -> None:
        # The members of a committee train one after another within one experience.
        progress = self._epoch % strategy.train_epochs / strategy.train_epochs
        self._epoch += 1
        for group in getattr(strategy.optimizer, "param_groups", ()):
            full = group.setdefault("initial_lr", group["lr"])
            group["lr"] = full * (1 + math.cos(math.pi * progress)) / 2


def schedule_of(training: Training) -> list[SupervisedPlugin]:
    return [Cosine()] if training.schedule == "cosine" else []
