"""The data of one experience, with its transforms already applied."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset

from tceem_avalanche.data.cache import Cache, Identity
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.state import tensor_digest


@dataclass(eq=False)
class Source(Dataset[tuple[Tensor, int]]):
    """Labelled inputs that read the same every time, so that their features can be kept.

    `inputs` is a tensor, or images that are decoded on demand. `kinds` may name each sample's
    attack type. Samples with equal `groups`, such as those of one subject, are never split apart.
    `preprocessing` says how files became these inputs, for a model that is trained on them.
    `weights` may say how much each sample counts in training.
    """

    inputs: Any
    labels: Tensor
    kinds: list[str] | None = None
    groups: Tensor | None = None
    preprocessing: dict[str, Any] = field(default_factory=lambda: {"mean": 0.0, "std": 1.0})
    weights: Tensor | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.inputs[index], int(self.labels[index])

    def subset(self, rows: Tensor) -> Source:
        lazy = not isinstance(self.inputs, Tensor)
        inputs = self.inputs.subset(rows.tolist()) if lazy else self.inputs[rows]
        kinds = [self.kinds[row] for row in rows.tolist()] if self.kinds else None
        groups = None if self.groups is None else self.groups[rows]
        weights = None if self.weights is None else self.weights[rows]
        return replace(
            self,
            inputs=inputs,
            labels=self.labels[rows],
            kinds=kinds,
            groups=groups,
            weights=weights,
        )

    def samples(self, device: torch.device | str, cache: Cache | None = None) -> Samples:
        key = Identity(self), getattr(self.inputs, "_version", 0)
        samples = Samples(
            self.inputs,
            self.labels,
            device=device,
            cache=cache,
            key=key,
            digest=self._digest,
            groups=self.groups,
            weights=self.weights,
        )
        samples.table = self.preprocessing if "columns" in self.preprocessing else None
        return samples

    def _digest(self) -> str:
        inputs = self.inputs
        return tensor_digest(inputs) if isinstance(inputs, Tensor) else inputs.digest

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the content, which tells stored results of other data apart."""
        digest = hashlib.sha256(self.labels.numpy().tobytes() + repr(self.kinds).encode())
        for part in self.groups, self.weights:
            if part is not None:
                digest.update(part.numpy().tobytes())
        if isinstance(self.inputs, Tensor):
            digest.update(self.inputs.contiguous().numpy().data)
        else:
            digest.update(self.inputs.fingerprint.encode())
        return digest.hexdigest()
