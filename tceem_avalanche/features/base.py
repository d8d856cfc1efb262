"""The contract of a feature extractor."""

import copy
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tceem_avalanche import registry
from tceem_avalanche.data.cache import Identity
from tceem_avalanche.data.samples import CHUNK, Samples
from tceem_avalanche.errors import PluginError, TceemError
from tceem_avalanche.state import Component


class Features(Component):
    """Maps a batch of inputs to vectors, each row on its own. Only `__call__` is required."""

    #: An extractor that runs first; `__call__` then gets its output instead of the inputs.
    base: Features | None = None
    batch_size: int | None = None
    #: The output is too large to keep for a whole task.
    bulky = False
    #: False if `for_task` carries anything over from earlier tasks.
    task_local = True

    def __call__(self, inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def prepare(self, samples: Samples) -> Features:
        """The extractor to keep for inputs like these. Called once, with the first task."""
        if self.base is not None:
            self.base = self.base.prepare(samples)
        return self

    def for_task(self, samples: Samples) -> Features:
        """The frozen extractor of this task. Extractors that learn return a new one."""
        base = self.base and self.base.for_task(samples)
        if base is self.base:
            return self
        extractor = copy.copy(self)
        extractor.base = base
        return extractor

    def borrowing(self, known: Sequence[Features]) -> Features:
        """Before `prepare`: this extractor, with any weights that it needs taken from `known`."""
        if self.base is None:
            return self
        extractor = copy.copy(self)
        extractor.base = self.base.borrowing(known)
        return extractor

    @property
    def is_fixed(self) -> bool:
        """Whether every task gets this same extractor."""
        return all(type(stage).for_task is Features.for_task for stage in self.stages)

    @property
    def stages(self) -> list[Features]:
        """This extractor and those that run before it."""
        return [self, *(self.base.stages if self.base else ())]

    @property
    def key(self) -> Hashable:
        """Extractors with equal keys give equal output, so that one run serves them all."""
        state = {name: value for name, value in vars(self).items() if name != "base"}
        if all(isinstance(value, int | float | str | None) for value in state.values()):
            return Identity(type(self)), *sorted(state.items()), self.base and self.base.key
        return Identity(self)

    @property
    def lasting_name(self) -> str | None:
        """As `key`, but for any process. Only features that are worth keeping on disk have one."""
        return None

    @torch.no_grad()
    def read(self, samples: Samples) -> Tensor:
        """The features of all `samples`, computed batch by batch."""
        if self.base is not None and self.base.bulky:
            parts = samples.chunks(CHUNK // 4)
            return torch.cat([self(part.features_of(self.base)).float() for part in parts])
        if self.base is not None:
            samples = Samples(samples.features_of(self.base))
        return samples.map(lambda batch: self(batch.float()).float(), self.batch_size)


class ModuleFeatures(Features):
    """The flattened output of a frozen copy of the caller's module."""

    def __init__(self, module: nn.Module) -> None:
        self.module = copy.deepcopy(module).eval().requires_grad_(False)

    def prepare(self, samples: Samples) -> Features:
        self.module.to(samples.device)
        return self

    def __call__(self, inputs: Tensor) -> Tensor:
        return self.module(inputs).flatten(1)


def as_features(spec: Any) -> Features:
    """An extractor from a registered name, a class, an object or a torch module."""
    built = registry.create("features", spec)
    if isinstance(built, nn.Module):
        return ModuleFeatures(built)
    if not isinstance(built, Features):
        raise PluginError(f"The features {spec!r} must be a name, a Features or a torch module.")
    return copy.copy(built)


def require_fixed(base: Features, user: str) -> None:
    if not base.is_fixed:
        raise TceemError(f"{user} uses one base for all tasks, so it needs a base that is fixed.")


def changeable(extractor: Features) -> Features:
    """`extractor`, with a copy of each stage that `for_task` changes, and of those after it."""
    base = extractor.base and changeable(extractor.base)
    if extractor.task_local and base is extractor.base:
        return extractor
    twin = copy.copy(extractor)
    if base is not None:
        twin.base = base
    return twin


def shared(extractor: Features, others: Iterable[Features | None]) -> Features:
    """One of `others` if it computes the same as `extractor`, so that it is kept only once."""
    return next((other for other in others if other and other.key == extractor.key), extractor)


def as_images(inputs: Tensor, extractor: str) -> Tensor:
    """`inputs` as (n, channels, height, width)."""
    if inputs.ndim == 3:
        return inputs[:, None]
    if inputs.ndim != 4:
        raise TceemError(
            f"The {extractor} features need images, (n, channels, height, width), but the inputs "
            f"have the shape {tuple(inputs.shape[1:])}. Use the pixels features for vectors."
        )
    return inputs


def as_floats(inputs: Tensor) -> Tensor:
    """Bytes as float32 in [0, 1], and any other type as float32."""
    return inputs / 255 if inputs.dtype == torch.uint8 else inputs.float()
