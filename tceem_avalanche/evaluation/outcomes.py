"""Gathering what a strategy answered on each test set."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from avalanche.evaluation import PluginMetric
from avalanche.evaluation.metric_results import MetricValue
from avalanche.evaluation.metric_utils import get_metric_name
from numpy.typing import NDArray
from torch import Tensor

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.selectors.view import View


@dataclass
class Outcome:
    """One test set's arrays, each with a row per sample.

    Always: `labels`, `correct`, `confidence`, `log_odds` of class 1. From an ensemble: `scores`,
    `membership`, and as asked `own_correct`, or `expert_confidence` and `expert_correct` (n, T).
    """

    arrays: dict[str, NDArray[Any]]
    #: The position of its task in the ensemble, if it has one that is learned.
    task: int | None
    attack_types: list[str] | None


def pooled(outcomes: Sequence[Outcome], name: str) -> NDArray[Any]:
    return np.concatenate([outcome.arrays[name] for outcome in outcomes])


def routed(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Those that an ensemble answered and that belong to one of its tasks."""
    return [o for o in outcomes if o.task is not None and "scores" in o.arrays]


def true_tasks(outcomes: Sequence[Outcome]) -> NDArray[np.int64]:
    return np.concatenate([np.full(len(o.arrays["labels"]), o.task) for o in outcomes])


class OutcomeMetrics(PluginMetric[dict[str, Any]]):
    """Emits the named values that `measure` makes of the outcomes, per test set and per stream.

    `experts` says which experts' own answers it needs. NaN values are left out.
    """

    def __init__(
        self,
        measure: Callable[[list[Outcome]], dict[str, Any]],
        experts: Literal["none", "own", "all"] = "none",
        per_experience: bool = True,
    ) -> None:
        super().__init__()
        self.measure, self.experts, self.per_experience = measure, experts, per_experience
        self.outcomes: list[Outcome] = []
        self._columns: dict[str, list[Tensor]] = defaultdict(list)

    def reset(self) -> None:
        self.outcomes = []

    def result(self) -> dict[str, Any]:
        return self.measure(self.outcomes) if self.outcomes else {}

    def before_eval(self, strategy: Any) -> None:
        self.reset()

    def before_eval_exp(self, strategy: Any) -> None:
        self._columns.clear()

    def after_eval_iteration(self, strategy: Any) -> None:
        for name, values in self._read(strategy).items():
            self._columns[name].append(values)

    def after_eval_exp(self, strategy: Any) -> list[MetricValue]:
        if not self._columns:
            return []
        arrays = {name: torch.cat(parts).cpu().numpy() for name, parts in self._columns.items()}
        kinds = getattr(strategy.experience, "attack_types", None)
        self.outcomes.append(Outcome(arrays, _true_task(strategy), kinds))
        values = self.measure(self.outcomes[-1:]) if self.per_experience else {}
        return self._emit(strategy, values, "Exp")

    def after_eval(self, strategy: Any) -> list[MetricValue]:
        return self._emit(strategy, self.result(), "Stream")

    def _read(self, strategy: Any) -> dict[str, Tensor]:
        outputs, labels = strategy.mb_output, strategy.mb_y
        columns = {
            "labels": labels,
            "correct": outputs.argmax(1) == labels,
            "confidence": outputs.softmax(1).amax(1),
            # Unlike a probability, this does not round to 1, which would tie the best attacks.
            "log_odds": outputs[:, :2][:, -1] - outputs[:, 0],
        }
        if (prediction := getattr(strategy, "mb_prediction", None)) is None:
            return columns
        columns |= {n: getattr(prediction, n) for n in ("confidence", "scores", "membership")}
        records, samples = strategy.answering, strategy.mb_samples
        if self.experts == "own" and strategy.true_task is not None:
            columns["own_correct"] = _answer(records, samples, strategy.true_task)[1] == labels
        if self.experts == "all":
            answers = [_answer(records, samples, name) for name in records.names]
            confidence, chosen = (torch.stack(part, 1) for part in zip(*answers, strict=True))
            columns |= {
                "expert_confidence": confidence,
                "expert_correct": chosen == labels[:, None],
            }
        return columns

    def _emit(self, strategy: Any, values: dict[str, Any], scope: str) -> list[MetricValue]:
        is_one, step = scope == "Exp", strategy.clock.train_iterations
        return [
            MetricValue(self, get_metric_name(f"{name}_{scope}", strategy, is_one, is_one), v, step)
            for name, v in values.items()
            if not (isinstance(v, float) and np.isnan(v))
        ]


def _true_task(strategy: Any) -> int | None:
    name = getattr(strategy, "true_task", None)
    return None if name is None else strategy.answering.names.index(name)


def _answer(records: Any, samples: Samples, name: str) -> tuple[Tensor, Tensor]:
    """The confidence and class of one task's latest expert."""
    task = records.tasks[records.positions([name])[-1]]
    logits = View(samples).logits_of(task.expert)
    confidence, best = logits[:, : len(task.classes)].softmax(1).max(1)
    return confidence, task.classes[best]
