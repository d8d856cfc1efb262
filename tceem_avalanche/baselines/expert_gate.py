"""Expert Gate (Aljundi et al., 2017): an autoencoder for each expert decides which one answers."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tceem_avalanche.baselines.stepwise import StepwiseModel, among
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.experts.modules import Head
from tceem_avalanche.features.backbone import Preprocess

_STEPS, _BATCH = 1000, 128
_TEMPERATURE = 2.0


class ExpertGate(StepwiseModel):
    """`first` is the first expert. Each later one starts from the most related earlier one."""

    def __init__(self, first: nn.Module, code: int, threshold: float) -> None:
        super().__init__()
        self.describe = _frozen_features(first)
        self.experts, self.gates = nn.ModuleList([first]), nn.ModuleList()
        self.code, self.threshold = code, threshold
        self.classes: list[list[int]] = []
        #: The number of the earlier expert whose answers the newest learns not to forget.
        self.teacher: int | None = None

    def begin(self, samples: Samples) -> nn.Module:
        with torch.no_grad():
            features = samples.map(self.describe, 32).float()
        if not self.gates:
            self.centre, spread = features.mean(0), features.std(0, correction=0)
            # A value that hardly varies in the first experience may do so in a later one.
            self.spread = spread.clamp(min=float(spread.mean()) or 1.0)
        squashed = self._squashed(features)
        self.gates.append(_autoencoder(squashed, self.code))
        self.classes.append(samples.classes.tolist())
        if len(self.gates) > 1:
            *earlier, own = self._errors(squashed).mean(0).tolist()
            nearest = earlier.index(min(earlier))
            is_related = own > 0 and 1 - (earlier[nearest] - own) / own > self.threshold
            self.teacher = nearest if is_related else None
            self.experts.append(_successor(self.experts[nearest]))
        return self.experts[-1]

    def train(self, mode: bool = True) -> ExpertGate:
        super().train(False)
        self.training = mode
        self.experts[-1].train(mode)
        return self

    def forward(self, inputs: Tensor) -> Tensor:
        if self.training:
            return self._learning(inputs)
        chosen = self._errors(self._squashed(self.describe(inputs).float())).argmin(1)
        parts = [self._answer(task, inputs[chosen == task]) for task in chosen.unique().tolist()]
        return torch.cat(parts)[chosen.argsort(stable=True).argsort()]

    def _answer(self, task: int, inputs: Tensor) -> Tensor:
        outputs = self.experts[task](inputs)
        return among(outputs[:, self.classes[task]], self.classes[task], outputs.shape[1])

    def _learning(self, inputs: Tensor) -> Tensor:
        if self.teacher is None or (last := _last_layer(self.experts[-1])) is None:
            return self._answer(-1, inputs)
        hidden: list[Tensor] = []
        with last.register_forward_pre_hook(lambda _, given: hidden.append(given[0])):
            outputs = self._answer(-1, inputs)
        # The teacher's last layer on the new expert's body must still say what the teacher does.
        teacher: Any = self.experts[self.teacher]
        old_layer: Any = _last_layer(teacher)
        own = self.classes[self.teacher]
        with torch.no_grad():
            wanted = (teacher(inputs)[:, own] / _TEMPERATURE).softmax(1)
        self.penalty = F.cross_entropy(old_layer(hidden[-1])[:, own] / _TEMPERATURE, wanted)
        return outputs

    def _squashed(self, features: Tensor) -> Tensor:
        return ((features - self.centre) / self.spread).sigmoid()

    @torch.no_grad()
    def _errors(self, squashed: Tensor) -> Tensor:
        errors = [(gate(squashed).sigmoid() - squashed).square().sum(1) for gate in self.gates]
        return torch.stack(errors, 1)


def _frozen_features(expert: Any) -> Callable[[Tensor], Tensor]:
    """The expert's backbone as it is before training; without one, the inputs themselves."""
    if isinstance(expert, Head):
        return lambda inputs: Samples(inputs).features_of(expert.backbone)
    if isinstance(expert, nn.Sequential) and isinstance(expert[0], Preprocess):
        backbone: Any = copy.deepcopy(expert)
        backbone[1].reset_classifier(0)
        return backbone.eval().requires_grad_(False)
    return nn.Flatten()


def _autoencoder(data: Tensor, code: int) -> nn.Module:
    """It returns logits."""
    width = data.shape[1]
    network = nn.Sequential(nn.Linear(width, code), nn.ReLU(), nn.Linear(code, width))
    optimizer = torch.optim.Adagrad(network.to(data.device).parameters(), 0.01, weight_decay=5e-4)
    for rows in torch.randint(len(data), (_STEPS, min(_BATCH, len(data)))):
        optimizer.zero_grad()
        batch = data[rows]
        loss = F.binary_cross_entropy_with_logits(network(batch), batch, reduction="sum")
        (loss / len(batch)).backward()
        optimizer.step()
    optimizer.zero_grad()
    return network.requires_grad_(False)


def _last_layer(expert: nn.Module) -> nn.Linear | None:
    *_, last = (None, *(module for module in expert.modules() if [*module.parameters(False)]))
    return last if isinstance(last, nn.Linear) else None


def _successor(expert: nn.Module) -> nn.Module:
    """A copy with a fresh last layer. A frozen backbone stays shared."""
    shared = {id(expert.backbone): expert.backbone} if isinstance(expert, Head) else {}
    twin = copy.deepcopy(expert, shared)
    if (last := _last_layer(twin)) is not None:
        last.reset_parameters()
    return twin
