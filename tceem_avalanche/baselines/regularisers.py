"""Penalties on the weights' distance from where earlier experiences left them."""

from typing import Any

import torch
from avalanche.core import SupervisedPlugin
from avalanche.training.plugins import EWCPlugin
from torch import Tensor
from torch.utils.data import DataLoader


class EWC(EWCPlugin):
    """Avalanche squares the gradients of unshuffled batches, so the files' order sets the scale."""

    def compute_importances(
        self, model: Any, criterion: Any, optimizer: Any, dataset: Any, *args: Any, **kwargs: Any
    ) -> Any:
        shuffled = dataset.subset(torch.randperm(len(dataset)).tolist())
        return super().compute_importances(model, criterion, optimizer, shuffled, *args, **kwargs)


class _Anchored(SupervisedPlugin):
    """Adds the gradient of `strength` / 2 · Σ importance · (weight − anchor)²."""

    def __init__(self, strength: float) -> None:
        super().__init__()
        self.strength = strength
        self.anchors: list[Tensor] = []
        self.importances: list[Tensor] = []

    @torch.no_grad()
    def after_backward(self, strategy: Any, *args: Any, **kwargs: Any) -> None:
        terms = zip(_trained(strategy), self.anchors, self.importances, strict=False)
        for weight, anchor, importance in terms:
            if weight.grad is not None:
                weight.grad.addcmul_(importance, weight - anchor, value=self.strength)


class SynapticIntelligence(_Anchored):
    """Zenke et al. (2017): a weight matters as far as its steps lowered the experience's loss.

    Avalanche's equals Naive on the CPU, and cuts every importance off at 0.001.
    """

    def __init__(self, strength: float, damping: float) -> None:
        super().__init__(strength)
        self.damping = damping

    def before_training_exp(self, strategy: Any, *args: Any, **kwargs: Any) -> None:
        self.anchors = _copies(strategy)
        self._gains = [torch.zeros_like(anchor) for anchor in self.anchors]
        self.importances = self.importances or [gain.clone() for gain in self._gains]

    def after_backward(self, strategy: Any, *args: Any, **kwargs: Any) -> None:
        self._before = _copies(strategy)
        self._gradients = [gradient(weight).clone() for weight in _trained(strategy)]
        super().after_backward(strategy)

    @torch.no_grad()
    def after_update(self, strategy: Any, *args: Any, **kwargs: Any) -> None:
        steps = zip(self._gains, self._gradients, self._before, _trained(strategy), strict=True)
        for gain, slope, before, weight in steps:
            gain.addcmul_(slope, before.sub_(weight))

    @torch.no_grad()
    def after_training_exp(self, strategy: Any, *args: Any, **kwargs: Any) -> None:
        terms = zip(self.importances, self._gains, self.anchors, _trained(strategy), strict=True)
        for importance, gain, anchor, weight in terms:
            # A negative importance would reward moving away without bound.
            importance += gain.clamp(min=0) / ((weight - anchor) ** 2 + self.damping)
        self._gains = self._gradients = self._before = []


class MAS(_Anchored):
    """Aljundi et al. (2018): a weight matters as far as the squared outputs change with it.

    Avalanche's measures that on unshuffled batches in train mode, and stops at a loss of 0.
    """

    def __init__(self, strength: float) -> None:
        super().__init__(2 * strength)

    def after_training_exp(self, strategy: Any, *args: Any, **kwargs: Any) -> None:
        self.anchors = _copies(strategy)
        found = [torch.zeros_like(anchor) for anchor in self.anchors]
        batches = DataLoader(strategy.experience.dataset, strategy.train_mb_size, shuffle=True)
        strategy.model.eval()
        for inputs, *_ in batches:
            strategy.model.zero_grad()
            strategy.model(inputs.to(strategy.device)).square().sum(1).mean().backward()
            for importance, weight in zip(found, _trained(strategy), strict=True):
                importance += gradient(weight).abs() / len(batches)
        strategy.model.train()
        earlier = zip(self.importances or found, found, strict=True)
        self.importances = [(old + new) / 2 for old, new in earlier]


def _trained(strategy: Any) -> list[Tensor]:
    return [weight for weight in strategy.model.parameters() if weight.requires_grad]


def _copies(strategy: Any) -> list[Tensor]:
    return [weight.detach().clone() for weight in _trained(strategy)]


def gradient(weight: Tensor) -> Tensor:
    return torch.zeros_like(weight) if weight.grad is None else weight.grad
