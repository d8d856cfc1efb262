"""Training without Avalanche's logs."""

from collections.abc import Iterator
from typing import Any

from avalanche.core import SupervisedPlugin
from avalanche.logging import BaseLogger
from avalanche.training.plugins import EvaluationPlugin

from tceem_avalanche.progress import track


class SilentLogger(BaseLogger):
    """Avalanche warns of an evaluator that has no logger."""


def quiet_evaluator(*metrics: Any) -> EvaluationPlugin:
    """An evaluator that prints nothing; `strategy.eval` still returns the metrics."""
    return EvaluationPlugin(*metrics, loggers=[SilentLogger()], collect_all=False)


class EpochProgress(SupervisedPlugin):
    """A bar over the epochs of each experience."""

    _epochs: Iterator[int]

    def before_training_exp(self, strategy: Any, *args: Any, **kwargs: Any) -> None:
        self._epochs = iter(track(range(strategy.train_epochs), "Training"))

    def before_training_epoch(self, strategy: Any, *args: Any, **kwargs: Any) -> None:
        next(self._epochs, None)

    def after_training_exp(self, strategy: Any, *args: Any, **kwargs: Any) -> None:
        del self._epochs  # which takes the bar down
