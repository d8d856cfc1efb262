"""Training without Avalanche's logs."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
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


@contextmanager
def without_deprecations() -> Iterator[None]:
    """Hide Avalanche's warnings about its own calls, which it forces past every filter."""
    show = warnings.showwarning

    def show_others(message: Any, *details: Any, **more: Any) -> None:
        if not str(message).startswith("Call to deprecated function"):
            show(message, *details, **more)

    with warnings.catch_warnings():
        warnings.showwarning = show_others
        yield


class EpochProgress(SupervisedPlugin):
    """A bar over the epochs of each experience."""

    _epochs: Iterator[int]

    def before_training_exp(self, strategy: Any, *args: Any, **kwargs: Any) -> None:
        self._epochs = iter(track(range(strategy.train_epochs), "Training"))

    def before_training_epoch(self, strategy: Any, *args: Any, **kwargs: Any) -> None:
        next(self._epochs, None)

    def after_training_exp(self, strategy: Any, *args: Any, **kwargs: Any) -> None:
        del self._epochs  # which takes the bar down
