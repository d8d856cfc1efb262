"""Our strategy, taking over work that other methods of an experiment have done."""

import copy
import json
from collections.abc import Hashable
from typing import Any

from torch import nn

from tceem_avalanche.data.cache import Identity
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.evaluation.quiet import SilentLogger
from tceem_avalanche.strategy import TaskConditionedEnsemble

_LEARNED = ("selector", "features", "objective", "experts", "tasks", "input_shape", "input_dtype")


class SharingEnsemble(TaskConditionedEnsemble):
    """Experts do not depend on the selector, nor the selector on the fusion rule.

    Each task has random numbers of its own, so a method gets what it would have computed alone.
    """

    def __init__(self, *, settings: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._settings = settings

    def _key(self, *ignored: str) -> Hashable:
        settings = {name: value for name, value in self._settings.items() if name not in ignored}
        return self.seed, self._task, json.dumps(settings, sort_keys=True, default=str)

    def _expert_key(self) -> Hashable:
        return self._key("selector", "features", "fusion", "code")

    def _prepare(self, samples: Samples) -> None:
        super()._prepare(samples)
        if not self.model.tasks:  # shared experts must stand on the backbone that this run keeps
            key = "architecture", self._expert_key()
            self.make_expert = samples.once(key, lambda: self.make_expert)

    def _train_expert(self, eval_streams: Any, **kwargs: Any) -> tuple[nn.Module, float | None]:
        train = super()._train_expert
        if not isinstance(self.evaluator.loggers[0], SilentLogger):  # it is there to see training
            return train(eval_streams, **kwargs)
        assert self._samples is not None
        return self._samples.once(self._expert_key(), lambda: train(eval_streams, **kwargs))

    def _add_task(self, samples: Samples) -> None:
        add = super()._add_task

        def learned() -> dict[str, Any]:
            add(samples)
            return {name: getattr(self.model, name) for name in _LEARNED}

        for name, value in samples.once(
            (self._key("fusion"), Identity(self._expert)), learned
        ).items():
            setattr(self.model, name, copy.copy(value) if isinstance(value, list) else value)
