"""Avalanche's forgetting and BWT, for test sets that do not mirror the training stream."""

from collections.abc import Hashable
from typing import Any

from avalanche.evaluation import metrics

from tceem_avalanche.streams.reading import fingerprint


class _ByTask:
    """Avalanche compares test set 3 with its accuracy after experience 3, whatever it tests.

    This takes the accuracy after the test set's own task, and keeps the streams apart.
    """

    eval_exp_id: int
    train_exp_id: int | None

    def __init__(self) -> None:
        super().__init__()
        self._numbers: dict[Hashable, int] = {}
        self._trained: Hashable = None

    def before_training_exp(self, strategy: Any) -> None:
        # A part of an online stream stands for the experience that it was cut from.
        self._trained = _task(
            getattr(strategy.experience, "origin_experience", strategy.experience)
        )

    def after_eval_exp(self, strategy: Any) -> Any:
        test_set, task = strategy.experience, _task(strategy.experience)
        is_own = task is not None and task == self._trained
        if not hasattr(test_set, "task_name"):
            task = fingerprint(test_set.dataset)  # another benchmark may have one of this number
            if records := getattr(strategy, "answering", None):
                is_own &= strategy.true_task == (records.holder(strategy.latest_task) or "")
        key = test_set.origin_stream.name, test_set.current_experience, task
        self.eval_exp_id = self._numbers.setdefault(key, len(self._numbers))
        self.train_exp_id = self.eval_exp_id if is_own else None
        return super().after_eval_exp(strategy)  # type: ignore[misc]


def _task(experience: Any) -> Hashable:
    return getattr(experience, "task_name", experience.current_experience)


class _ExperienceForgetting(_ByTask, metrics.ExperienceForgetting): ...


class _StreamForgetting(_ByTask, metrics.StreamForgetting): ...


class _ExperienceBWT(_ByTask, metrics.ExperienceBWT): ...


class _StreamBWT(_ByTask, metrics.StreamBWT): ...


def forgetting_metrics() -> list[Any]:
    return [_ExperienceForgetting(), _StreamForgetting(), _ExperienceBWT(), _StreamBWT()]
