"""The backbone that answers: the frozen one, with the mean of the records' adapters folded in."""

from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import Protocol

import torch
from torch import Tensor

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.experts.adapters import adaptable_backbone
from tceem_avalanche.experts.architectures import Architecture
from tceem_avalanche.features.low_rank import Adapters
from tceem_avalanche.features.pretrained import Timm
from tceem_avalanche.state import Component, state_digest

#: The most memory that the tokens of one test set may take.
TOKEN_BYTES = 2**29


class HasAdapters(Protocol):
    """A record, or an expert on its way into one."""

    @property
    def architecture(self) -> Architecture | None: ...

    @property
    def adapters(self) -> tuple[Adapters, ...]: ...


class AdaptedBackbone(Component):
    """An extractor: the `frozen` backbone with the mean of `adapters`, of which there may be none.

    The mean changes with every task, so a test set is read again and again. It therefore keeps its
    tokens where there is room, and its images are decoded once.
    """

    bulky = False

    def __init__(self, frozen: Timm, adapters: Sequence[Adapters]) -> None:
        self.frozen = self.folded = frozen
        self.is_changed = bool(adapters)
        if adapters:
            mean = Adapters.mean(adapters)
            self.folded, self._digest = mean.folded_into(frozen), state_digest(mean)

    @property
    def key(self) -> Hashable:
        return (self.frozen.key, self._digest) if self.is_changed else self.frozen.key

    @property
    def lasting_name(self) -> str | None:
        return None if self.is_changed else self.frozen.lasting_name

    @torch.no_grad()
    def read(self, samples: Samples) -> Tensor:
        """The features of `samples`, (n, d)."""
        frozen, size = self.frozen, self.frozen.batch_size
        if len(samples) * frozen.token_bytes > TOKEN_BYTES:
            return self.folded.read(samples)
        tokens = samples.spare((frozen.key, "tokens"), lambda: samples.map(frozen.embed, size))
        return Samples(tokens).map(self.folded.encode, size)


def adapted_backbones(tasks: Iterable[HasAdapters]) -> list[AdaptedBackbone]:
    """One for each backbone on which some of `tasks` have adapters, or could have had them."""
    found: dict[Hashable, tuple[Timm, list[Adapters]]] = {}
    for task in tasks:
        if backbone := adaptable_backbone(task.architecture):
            found.setdefault(backbone.key, (backbone, []))[1].extend(task.adapters)
    return [AdaptedBackbone(backbone, adapters) for backbone, adapters in found.values()]


def seen_through(backbones: Sequence[AdaptedBackbone], samples: Samples) -> Samples:
    """`samples`, for which each frozen backbone gives what its one of `backbones` does."""
    changed = [backbone for backbone in backbones if backbone.is_changed]
    if samples.is_test_set:
        features = {backbone: samples.features_of(backbone) for backbone in backbones}
    else:
        features = {backbone: backbone.folded.read(samples) for backbone in changed}
    if not changed:
        return samples
    seen = samples.with_features(changed[0].frozen, features[changed[0]])
    for backbone in changed[1:]:
        seen.once(backbone.frozen.key, partial(features.get, backbone))
    return seen
