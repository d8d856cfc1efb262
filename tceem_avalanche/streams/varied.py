"""Training data that is augmented: it reads differently in each epoch."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import torch
from avalanche.benchmarks.utils.transform_groups import TransformGroups
from torch import Tensor
from torchvision.transforms import v2

from tceem_avalanche.data.source import Source
from tceem_avalanche.errors import TceemError
from tceem_avalanche.features.auto import input_kind
from tceem_avalanche.seeding import seeded
from tceem_avalanche.state import tensor_digest
from tceem_avalanche.streams.stream import Stream, dataset_of

_PROBES = 64


@dataclass(eq=False, kw_only=True)
class Varied(Source):
    """`inputs` are the samples as evaluation sees them, and `view(row)` as training does."""

    view: Callable[[int], Tensor]

    @classmethod
    def of(cls, source: Source, view: Callable[[int], Tensor]) -> Varied:
        return cls(**_fields(source), view=view)

    def subset(self, rows: Tensor) -> Varied:
        return Varied.of(super().subset(rows), lambda row: self.view(int(rows[row])))

    @cached_property
    def fingerprint(self) -> str:
        with seeded("fingerprint"):
            views = [tensor_digest(self.view(row % len(self))) for row in range(_PROBES)]
        return Source(**_fields(self)).fingerprint + "".join(views)


def _fields(source: Source) -> dict[str, Any]:
    return {field.name: getattr(source, field.name) for field in fields(Source)}


def is_varied(stream: Stream) -> bool:
    return any(isinstance(source, Varied) for source in stream.train.values())


def steady(stream: Stream) -> Stream:
    """`stream` without its augmentation."""
    train = {
        n: Source(**_fields(s)) if isinstance(s, Varied) else s for n, s in stream.train.items()
    }
    return replace(stream, train=train)


def mapped(stream: Stream, change: Callable[[Tensor], Tensor]) -> Stream:
    """For inputs in memory, and a `change` that treats one sample as it does a batch."""

    def viewed(source: Source) -> Source:
        if not isinstance(source, Varied):
            return source
        return replace(source, view=lambda row: change(source.view(row)))

    stream = stream.with_inputs(lambda source: change(source.inputs))
    return replace(stream, train={name: viewed(source) for name, source in stream.train.items()})


def augmented(stream: Stream, flips: bool) -> Stream:
    """A random resized crop of a photo, or a shift by up to an eighth of a small image."""
    shape = next(iter(stream.train.values()))[0][0].shape
    if input_kind(shape) == "vector" or is_varied(stream):
        raise TceemError(
            "augment is for images that their benchmark does not augment already. Leave it out."
        )
    side = list(shape[-2:])
    crop = v2.RandomCrop(side, min(side) // 8, padding_mode="edge")
    if input_kind(shape) == "photo":
        crop = v2.RandomResizedCrop(side)
    change = v2.Compose([crop, v2.RandomHorizontalFlip(0.5 * flips)])

    def varied(source: Source) -> Source:
        return Varied.of(source, lambda row: change(source.inputs[row].view(-1, *side)).view(shape))

    return replace(stream, train={name: varied(source) for name, source in stream.train.items()})


def benchmark_of(stream: Stream) -> Any:
    """`stream.benchmark()`, with each augmentation as its dataset's training transform."""
    benchmark = stream.benchmark()
    for experience, source in zip(benchmark.train_stream, stream.train.values(), strict=True):
        if isinstance(source, Varied):
            experience._dataset = _dataset(source)
    return benchmark


def _dataset(source: Varied) -> Any:
    """It holds row numbers, which the transforms turn into inputs."""
    views = {"train": (source.view, None), "eval": (lambda row: source.inputs[row], None)}
    rows = _Rows(source.labels.tolist())
    return dataset_of(source, rows, transform_groups=TransformGroups(views))


@dataclass(eq=False)
class _Rows(torch.utils.data.Dataset[tuple[int, int]]):
    labels: list[int]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[int, int]:
        return row, self.labels[row]
