"""The training settings that experts and baselines have in common."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ConfigDict

from tceem_avalanche.options import Count, NonNegative, Positive

if TYPE_CHECKING:
    import torch

EPOCHS, _LEAST_STEPS, _MOST_EPOCHS = 4, 300, 40


class Training(BaseModel):
    """By default the protocol of Hsu et al. (2018), with more epochs for a small experience."""

    model_config = ConfigDict(extra="forbid")

    #: A registered name, or the caller's factory, as an object or as ``module:function``.
    expert: str | Callable[..., Any] = "auto"
    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    lr: Positive = 1e-3
    momentum: NonNegative = 0.0
    #: By default 0.01 for AdamW, and none for the others.
    weight_decay: NonNegative | None = None
    schedule: Literal["constant", "cosine"] = "constant"
    #: A random crop; "standard" adds a horizontal flip.
    augment: Literal["none", "crop", "standard"] = "none"
    batch: Count = 128
    epochs: Count | None = None
    #: Where no `epochs` are given, an experience gets at least these.
    least_epochs: Count = EPOCHS

    def over(self, defaults: dict[str, Any]) -> Training:
        """These settings where they were given, and `defaults` for the rest."""
        return Training(**{**defaults, **self.model_dump(exclude_unset=True)})

    def epochs_for(self, samples: int) -> int:
        """`least_epochs`, or as many up to 40 as it takes to make 300 steps."""
        steps = -(-samples // self.batch)
        return self.epochs or max(self.least_epochs, min(_MOST_EPOCHS, -(-_LEAST_STEPS // steps)))

    def make_optimizer(self, parameters: Iterable[torch.Tensor]) -> torch.optim.Optimizer:
        # Only here, so that a config's mistakes are found without torch.
        import torch

        from tceem_avalanche.experts.optimizers import without_denormals

        decay: Any = {} if self.weight_decay is None else {"weight_decay": self.weight_decay}
        if self.optimizer == "sgd":
            return without_denormals(torch.optim.SGD(parameters, self.lr, self.momentum, **decay))
        kind = torch.optim.Adam if self.optimizer == "adam" else torch.optim.AdamW
        return without_denormals(kind(parameters, self.lr, fused=True, **decay))
