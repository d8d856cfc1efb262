"""The optimizer of each new expert."""

from collections.abc import Callable, Iterable

import torch
from torch import nn
from torch.optim import Optimizer

from tceem_avalanche.errors import TceemError

type OptimizerSpec = Callable[[Iterable[nn.Parameter]], Optimizer] | Optimizer | None


def optimizer_for(expert: nn.Module, spec: OptimizerSpec) -> Optimizer | None:
    """A fresh optimizer, or the given one emptied; None if there is nothing to train."""
    parameters = list(expert.parameters())
    if not parameters:
        return None
    if spec is None:
        return torch.optim.Adam(parameters, lr=1e-3, fused=True)
    if not isinstance(spec, Optimizer):
        return spec(parameters)
    if len(spec.param_groups) > 1:
        raise TceemError(
            "An optimizer with several parameter groups cannot pass from one expert to the next. "
            "Give a function that builds it: optimizer=lambda parameters: ..."
        )
    spec.param_groups[0]["params"] = parameters
    spec.param_groups[0].pop("param_names", None)
    spec.state.clear()
    return spec
