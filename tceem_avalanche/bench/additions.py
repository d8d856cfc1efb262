"""The user's own Avalanche metrics and plugins, which every run gets afresh."""

import copy
from dataclasses import dataclass
from numbers import Real
from typing import Any

from avalanche.core import BasePlugin
from avalanche.evaluation import PluginMetric
from avalanche.training.plugins import EvaluationPlugin
from torch import Tensor

from tceem_avalanche.bench.own_code import code_digest
from tceem_avalanche.errors import TceemError
from tceem_avalanche.importing import imported


@dataclass(frozen=True)
class Additions:
    """Each entry is an object, a list of them, or a function of no arguments that returns such."""

    metrics: tuple[Any, ...] = ()
    plugins: tuple[Any, ...] = ()

    @classmethod
    def checked(cls, metrics: list[Any], plugins: list[Any]) -> Additions:
        """Entries may also be written as ``module:function``."""
        additions = cls(
            tuple(imported(one, "a metric") for one in metrics),
            tuple(imported(one, "a plugin") for one in plugins),
        )
        additions.made()
        return additions

    def describe(self) -> dict[str, list[str]]:
        return {kind: list(map(code_digest, given)) for kind, given in vars(self).items() if given}

    def made(self) -> tuple[list[Any], list[Any]]:
        return _made(self.metrics, PluginMetric), _made(self.plugins, BasePlugin)


def _made(entries: tuple[Any, ...], kind: type) -> list[Any]:
    found: list[Any] = []
    for entry in entries:
        made = entry() if callable(entry) and not isinstance(entry, kind) else copy.deepcopy(entry)
        found += made if isinstance(made, list | tuple) else [made]
    if strangers := [one for one in found if not isinstance(one, kind)]:
        raise TceemError(
            f"{strangers[0]!r} is not an Avalanche {kind.__name__}. Give one, or a function "
            "without arguments that returns one or a list of them."
        )
    return found


class Evaluator(EvaluationPlugin):
    """Keeps in `own_values` the last number that each of the `own` metrics gave under each name."""

    def __init__(self, ours: list[Any], own: list[Any], loggers: list[Any]) -> None:
        super().__init__(ours, own, loggers=loggers, collect_all=False)
        self._own = own
        self.own_values: dict[str, float] = {}

    def publish_metric_value(self, value: Any) -> None:
        super().publish_metric_value(value)
        number = value.value
        is_number = isinstance(number, Real) or (isinstance(number, Tensor) and number.numel() == 1)
        if is_number and any(value.origin is metric for metric in self._own):
            name = value.name.replace("/eval_phase/test_stream", "").replace("/Task000", "")
            self.own_values[name] = float(number)
