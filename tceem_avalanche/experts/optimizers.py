"""The optimizer of each new expert."""

from collections.abc import Callable, Iterable
from itertools import count

import torch
from torch import nn
from torch.optim import Optimizer

from tceem_avalanche.errors import TceemError

type OptimizerSpec = Callable[[Iterable[nn.Parameter]], Optimizer] | Optimizer | None

#: No weight moves by such momentum. At a decay of 0.9 it is still a normal number so many steps on.
_DIED_AWAY, _CLEARED_EVERY = 1e-30, 100


def without_denormals[O: Optimizer](optimizer: O) -> O:
    """`optimizer`, which now and then sets the momentum that has all but died away to 0.

    That of a dead unit would end among the denormal numbers, which slow many processors down.
    """
    steps = count(1)

    def clear(optimizer: Optimizer, *_: object) -> None:
        if next(steps) % _CLEARED_EVERY == 0:
            for state in optimizer.state.values():
                if (momentum := state.get("exp_avg", state.get("momentum_buffer"))) is not None:
                    momentum.masked_fill_(momentum.abs() < _DIED_AWAY, 0)

    optimizer.register_step_post_hook(clear)
    return optimizer


def default_optimizer(parameters: Iterable[nn.Parameter]) -> Optimizer:
    return without_denormals(torch.optim.Adam(parameters, lr=1e-3, fused=True))


def optimizer_for(expert: nn.Module, spec: OptimizerSpec) -> Optimizer | None:
    """A fresh optimizer, or the given one emptied; None if there is nothing to train."""
    parameters = list(expert.parameters())
    if not parameters:
        return None
    if spec is None:
        return default_optimizer(parameters)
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
