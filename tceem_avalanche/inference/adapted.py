"""The backbone that answers: the frozen one, changed by the records' adapters.

Domains that share their classes need different things of the backbone, and a slip between them does
little harm. Each keeps its adapters for a second pass of the inputs that are routed to it. Among
domains with classes of their own, routing is the hard part. The mean of their adapters therefore
serves every input, in the first pass.
"""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from tceem_avalanche.data.samples import Samples
from tceem_avalanche.ensemble.task import Task
from tceem_avalanche.experts.adapters import adaptable_backbone
from tceem_avalanche.features.low_rank import Adapters, blocks_of
from tceem_avalanche.features.pretrained import Timm
from tceem_avalanche.state import Component, state_digest

#: The most memory that the tokens of one test set may take.
TOKEN_BYTES = 2**29


@dataclass
class _Tokens:
    """An extractor of what enters the first block. A test set keeps it, and is decoded once."""

    backbone: Timm
    bulky, lasting_name = False, None

    @property
    def key(self) -> Hashable:
        return self.backbone.key, "tokens"

    def fit_in_memory(self, samples: Samples) -> bool:
        return len(samples.whole) * self.backbone.token_bytes <= TOKEN_BYTES

    def read(self, samples: Samples) -> Tensor:
        return samples.map(self.backbone.embed, self.backbone.batch_size)


class SecondPass(Component):
    """The `frozen` backbone with each domain's `own` adapters, for the records of these `names`."""

    def __init__(
        self, frozen: Timm, own: Mapping[str, Sequence[Adapters]], names: Sequence[str]
    ) -> None:
        self.frozen = frozen
        self.adapters = Adapters.stacked([Adapters.mean(parts) for parts in own.values()])
        places = {name: place for place, name in enumerate(own)}
        #: For each record, where its domain's `adapters` are; -1 if it has none.
        self.places = self.adapters.ups[0].new_tensor([places.get(n, -1) for n in names]).long()

    def __call__(self, samples: Samples, records: Tensor, features: Tensor) -> Tensor:
        """`features` (n, d), read anew for the `samples` whose one of `records` has adapters."""
        places, tokens = self.places[records], _Tokens(self.frozen)
        if torch.compiler.is_exporting():
            found = self._encode(tokens.read(samples), places.clamp_min(0))
            return found.where(places[:, None] >= 0, features)
        is_kept, features = samples.is_test_set and tokens.fit_in_memory(samples), features.clone()
        for rows in filter(len, torch.where(places >= 0)[0].split(self.frozen.batch_size)):
            part = samples.subset(rows)
            embedded = part.features_of(tokens) if is_kept else tokens.read(part)
            features[rows] = self._encode(embedded, places[rows])
        return features

    def _encode(self, tokens: Tensor, places: Tensor) -> Tensor:
        return self.frozen.encode(tokens, self.adapters.at(places).beside(blocks_of(self.frozen)))


class AdaptedBackbone(Component):
    """An extractor: the `frozen` backbone with the mean of `adapters`, of which there may be none.

    The mean changes with every task, so a test set keeps its tokens where there is room.
    """

    bulky = False

    def __init__(
        self, frozen: Timm, adapters: Sequence[Adapters], second_pass: SecondPass | None = None
    ) -> None:
        self.frozen = self.folded = frozen
        self.is_changed, self.second_pass = bool(adapters), second_pass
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
        if not (tokens := _Tokens(self.frozen)).fit_in_memory(samples):
            return self.folded.read(samples)
        embedded = samples.spare(tokens.key, partial(tokens.read, samples))
        return Samples(embedded).map(self.folded.encode, self.frozen.batch_size)


def adapted_backbones(tasks: Sequence[Task]) -> list[AdaptedBackbone]:
    """One for each backbone on which some of `tasks` have adapters, or could have had them."""
    found: dict[Hashable, tuple[Timm, list[Adapters], dict[str, list[Adapters]]]] = {}
    sharing, names = _sharing_classes(tasks), [task.name for task in tasks]
    for task in tasks:
        if backbone := adaptable_backbone(task.architecture):
            _, pooled, own = found.setdefault(backbone.key, (backbone, [], {}))
            for adapters in task.adapters:
                (own.setdefault(task.name, []) if task.name in sharing else pooled).append(adapters)
    return [
        AdaptedBackbone(backbone, pooled, SecondPass(backbone, own, names) if own else None)
        for backbone, pooled, own in found.values()
    ]


def _sharing_classes(tasks: Sequence[Task]) -> set[str]:
    """The domains of which most classes occur in another domain too."""
    classes: dict[str, set[int]] = {}
    for task in tasks:
        classes.setdefault(task.name, set()).update(task.classes.tolist())
    counts = Counter(label for own in classes.values() for label in own)
    return {name for name, own in classes.items() if 2 * sum(counts[c] > 1 for c in own) > len(own)}


def seen_through(backbones: Sequence[AdaptedBackbone], samples: Samples) -> Samples:
    """`samples`, for which each frozen backbone gives what its one of `backbones` does."""
    changed = [backbone for backbone in backbones if backbone.is_changed]
    if samples.is_test_set:
        features = {backbone: samples.features_of(backbone) for backbone in backbones}
    else:
        features = {backbone: backbone.folded.read(samples) for backbone in changed}
    return _with_features(samples, {b.frozen: features[b] for b in changed})


def seen_again(
    backbones: Sequence[AdaptedBackbone], samples: Samples, first: Samples, records: Tensor
) -> Samples:
    """`samples` after the second pass, from the `first` and each one's place among the records."""
    features = {}
    for backbone in backbones:
        found, again = first.features_of(backbone.frozen), backbone.second_pass
        features[backbone.frozen] = again(samples, records, found) if again else found
    return _with_features(samples, features)


def _with_features(samples: Samples, features: Mapping[Timm, Tensor]) -> Samples:
    for number, (backbone, found) in enumerate(features.items()):
        samples = samples if number else samples.with_features(backbone, found)
        samples.once(backbone.key, partial(features.get, backbone))
    return samples
