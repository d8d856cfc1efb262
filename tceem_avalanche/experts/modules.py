"""Experts that are put together from other modules."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from tceem_avalanche.data.concealing import concealed
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.devices import one_thread, product
from tceem_avalanche.errors import TceemError
from tceem_avalanche.experts.forest import Forest
from tceem_avalanche.features.backbone import Preprocess
from tceem_avalanche.features.base import Features, as_floats

_TABLE_ROWS, _IMAGE_ROWS = 20_000, 100
#: A background takes this share of the pixels. Centring other images made experts overfit.
_BACKGROUND = 0.25


class Head(nn.Module):
    """A network on frozen features, which it shares with other experts and with the selector."""

    def __init__(self, backbone: Features, network: nn.Module) -> None:
        super().__init__()
        self.backbone, self.network = backbone, network

    def forward(self, inputs: Tensor) -> Tensor:
        return self.read_samples(Samples(inputs))

    def read_samples(self, samples: Samples) -> Tensor:
        return self.network(samples.features_of(self.backbone))


class Scale(nn.Module):
    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs * self.factor


class Linear(nn.Linear):
    """torch's, by the processor's fastest product."""

    def forward(self, inputs: Tensor) -> Tensor:
        return product(inputs, self.weight.T, self.bias)


class InputLayer(Linear):
    """Trains on centred and scaled inputs, and takes both into its weights when it is frozen."""

    #: What is subtracted from the inputs, and what they are then multiplied by.
    scaling: tuple[Tensor, Tensor] | None = None

    def forward(self, inputs: Tensor) -> Tensor:
        if self.scaling is not None:
            inputs = (inputs - self.scaling[0]) * self.scaling[1]
        return super().forward(inputs)

    def suit(self, rows: Tensor, is_table: bool) -> None:
        """A table's columns get one scale. A plain background, as of a drawing, becomes 0."""
        if is_table:
            varies = (rows != rows[0]).any(0)
            self.scaling = (
                rows.mean(0),
                (1 / rows.std(0, correction=0)).where(varies, 0),
            )
        elif (median := rows.median()) and (rows == median).float().mean() >= _BACKGROUND:
            self.scaling = median, torch.ones_like(median)

    @torch.no_grad()
    def fold(self) -> None:
        if self.scaling is not None:
            (centre, factor), self.scaling = self.scaling, None
            self.bias.sub_((self.weight.mul_(factor) * centre).sum(1))


class Committee(nn.Module):
    """Several experts of one task. Its probabilities are the mean of theirs."""

    def __init__(self, members: Iterable[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, inputs: Tensor) -> Tensor:
        return _consensus([member(inputs) for member in self.members])

    def read_samples(self, samples: Samples) -> Tensor:
        return _consensus([logits_of(member, samples) for member in self.members])


def _consensus(outputs: list[Tensor]) -> Tensor:
    logits = torch.stack(outputs)
    # The members' mean energy is added back, for the selectors that read the logits' level.
    level = logits.logsumexp(2, keepdim=True).mean(0)
    return logits.log_softmax(2).logsumexp(0) - math.log(len(outputs)) + level


def as_one(members: list[nn.Module]) -> nn.Module:
    return members[0] if len(members) == 1 else Committee(members)


def members_of(expert: nn.Module) -> list[nn.Module]:
    return list(expert.members) if isinstance(expert, Committee) else [expert]


@torch.no_grad()
def logits_of(expert: nn.Module, samples: Samples) -> Tensor:
    # These use features that are known already, or the cells as they were before any was filled.
    if isinstance(expert, Head | Committee | Forest):
        return expert.read_samples(samples)
    return samples.map(expert).float()


def freeze(expert: nn.Module) -> nn.Module:
    for layer in input_layers(expert):
        layer.fold()
    for weight in expert.parameters():
        if weight.requires_grad:  # the others are the caller's frozen ones, which experts may share
            weight.was_trained = True  # type: ignore[attr-defined]
    for module in expert.modules():
        module.is_frozen = True  # type: ignore[assignment]
    expert.zero_grad()
    return expert.eval().requires_grad_(False)


def input_layers(expert: nn.Module) -> list[InputLayer]:
    return [module for module in expert.modules() if isinstance(module, InputLayer)]


def ready_to_train(expert: nn.Module, samples: Samples) -> nn.Module:
    """A fresh `expert`, on the samples' device and suited to their type and scale."""
    require_fresh(expert := suited_to(expert.to(samples.device), samples))
    if not isinstance(expert, Head) and (layers := input_layers(expert)):
        is_table = len(samples.shape) <= 1
        count = min(len(samples), _TABLE_ROWS if is_table else _IMAGE_ROWS)
        some = samples.subset(torch.arange(count) * len(samples) // count)
        rows = as_floats(some.inputs).reshape(count, -1)
        with one_thread():
            layers[0].suit(concealed(rows, some.labels) if is_table else rows, is_table)
    return expert


def has_batch_norm(model: nn.Module) -> bool:
    return any(isinstance(module, nn.modules.batchnorm._BatchNorm) for module in model.modules())


def require_fresh(expert: nn.Module) -> None:
    if (weights := list(expert.parameters())) and not any(w.requires_grad for w in weights):
        raise TceemError(
            "The expert factory returned a frozen expert, with nothing to train. It must build a "
            "new model each time; a copy of a frozen one needs requires_grad_(True)."
        )
    if any(hasattr(weight, "was_trained") for weight in expert.parameters()):
        raise TceemError(
            "The expert factory returned weights that an earlier, frozen expert has trained. It "
            "must build a new model each time. To share a backbone, call its "
            "requires_grad_(False) first; to start from it, copy.deepcopy it."
        )


def reading_floats(expert: nn.Module) -> nn.Module:
    """`expert`, which from now on gets its inputs as float32."""
    if not reads_floats(expert):
        expert.register_forward_pre_hook(_as_floats)
    return expert


def reads_floats(expert: nn.Module) -> bool:
    return _as_floats in expert._forward_pre_hooks.values()


def _as_floats(_: nn.Module, arguments: tuple[Tensor]) -> Tensor:
    return as_floats(arguments[0])


@torch.no_grad()
def suited_to(expert: nn.Module, samples: Samples) -> nn.Module:
    """`expert`, fed float32 if it cannot take these inputs as they are, as with float64 tables."""
    if (inputs := samples.first[None]).dtype == torch.float32:
        return expert
    if any(isinstance(module, Preprocess) for module in expert.modules()):
        return reading_floats(expert)
    modes = {module: module.training for module in expert.modules()}
    try:
        expert.eval()(inputs)
    except RuntimeError:
        reading_floats(expert)
    for module, mode in modes.items():
        module.training = mode
    return expert
