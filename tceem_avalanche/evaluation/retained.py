"""How much a strategy keeps between experiences."""

from collections import deque
from collections.abc import Iterable
from typing import Any

import torch
from avalanche.benchmarks import CLExperience
from avalanche.benchmarks.utils import AvalancheDataset
from avalanche.evaluation import PluginMetric
from avalanche.evaluation.metric_results import MetricValue
from avalanche.evaluation.metric_utils import get_metric_name
from avalanche.training.plugins import EvaluationPlugin
from avalanche.training.templates import BaseTemplate

from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.inference.derived import derived
from tceem_avalanche.state import contents, count_bytes, walk

# The work in hand, which Avalanche leaves lying between experiences.
_STRATEGY_SCRATCH = {
    *("experience", "adapted_dataset", "dataloader", "current_eval_stream", "_eval_streams"),
    *("mbatch", "mb_output", "loss", "batch_logits", "optimized_param_id"),
}
_PLUGIN_SCRATCH = {"GEMPlugin": "G", "AGEMPlugin": "reference_gradients"}


def retained_bytes(strategy: Any) -> int:
    """Weights, statistics and stored samples, at the size at which they enter the model.

    Optimizer state and gradients are not counted, for any strategy.
    """
    is_ours = isinstance(strategy.model, ExpertEnsemble)
    if is_ours and strategy.model.tasks:
        derived(strategy.model.records).readout  # noqa: B018 (what is derived counts too)
    held = list(walk([strategy.model, strategy.plugins] if is_ours else strategy, _contents))
    datasets = [part for part in held if isinstance(part, AvalancheDataset) and len(part)]
    stored = sum(len(d) * sum(torch.as_tensor(value).nbytes for value in d[0]) for d in datasets)
    # Samples that were stored as plain numbers, as by `tolist`, enter the model as float32.
    lists = (part for part in held if isinstance(part, list | tuple | deque))
    listed = 4 * sum(isinstance(item, float) for items in lists for item in items)
    return count_bytes(held) + stored + listed


def _contents(value: Any) -> Iterable[Any]:
    if isinstance(value, AvalancheDataset | EvaluationPlugin | torch.optim.Optimizer):
        return ()
    if isinstance(value, CLExperience):
        return [value.dataset]
    if BaseTemplate in type(value).__mro__:
        return [item for name, item in vars(value).items() if name not in _STRATEGY_SCRATCH]
    if scratch := _PLUGIN_SCRATCH.get(type(value).__name__):
        return [item for name, item in vars(value).items() if name != scratch]
    return contents(value)


class RetainedBytes(PluginMetric[int]):
    """`retained_bytes` after each call of `train`."""

    def __init__(self) -> None:
        super().__init__()
        self._bytes = 0

    def reset(self) -> None:
        self._bytes = 0

    def result(self) -> int:
        return self._bytes

    def after_training(self, strategy: Any) -> list[MetricValue]:
        if strategy.experience is None:
            return []
        self._bytes = retained_bytes(strategy)
        name = get_metric_name("RetainedBytes", strategy, add_task=False)
        return [MetricValue(self, name, self._bytes, strategy.clock.train_iterations)]
