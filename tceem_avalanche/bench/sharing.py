"""Our strategy, taking over work that other methods of an experiment have done."""

import json
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from tceem_avalanche.data.cache import Identity
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.evaluation.quiet import SilentLogger
from tceem_avalanche.features.pretrained import backbone_among
from tceem_avalanche.learning.experts import Expert
from tceem_avalanche.strategy import TaskConditionedEnsemble
from tceem_avalanche.strategy.in_training import InTraining


class SharingEnsemble(TaskConditionedEnsemble):
    """Experts do not depend on the selector, nor the selector on the fusion rule.

    Each task has random numbers of its own, so a method gets what it would have computed alone.
    """

    def __init__(self, *, settings: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._settings = settings

    def _key(self, draft: InTraining, *ignored: str) -> Hashable:
        settings = {name: value for name, value in self._settings.items() if name not in ignored}
        return self.seed, draft.name, json.dumps(settings, sort_keys=True, default=str)

    def _expert_key(self, draft: InTraining) -> Hashable:
        # An expert that names no backbone stands on the selector's.
        features = draft.architecture.features if draft.architecture else None
        backbone = backbone_among(features.stages if features else ())
        key = self._key(draft, "selector", "features", "fusion", "code")
        return key, backbone and backbone.key

    def _prepare(self, draft: InTraining) -> None:
        super()._prepare(draft)
        if not draft.base.tasks:  # shared experts must stand on the backbone that this run keeps
            key = "architecture", self._expert_key(draft)
            shared: Any = draft.samples.once(key, lambda: draft.factory)
            self.make_expert = draft.factory = shared

    def _train_expert(self, draft: InTraining, eval_streams: Any, **kwargs: Any) -> Expert:
        train = super()._train_expert
        if not isinstance(self.evaluator.loggers[0], SilentLogger):  # it is there to see training
            return train(draft, eval_streams, **kwargs)
        key = self._expert_key(draft)
        return draft.samples.once(key, lambda: train(draft, eval_streams, **kwargs))

    def _joined(self, draft: InTraining) -> TaskSet:
        join, fusion = super()._joined, draft.base.fusion
        key = self._key(draft, "fusion"), fusion.uses_readout, Identity(draft.expert)
        return replace(draft.samples.once(key, lambda: join(draft)), fusion=fusion)
