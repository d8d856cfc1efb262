"""Training data that is augmented: it reads differently in each epoch."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import torch
from avalanche.benchmarks.utils.transform_groups import TransformGroups
from avalanche.benchmarks.utils.transforms import TupleTransform
from torch import Tensor
from torchvision.transforms import v2

from tceem_avalanche.data.source import Source
from tceem_avalanche.errors import TceemError
from tceem_avalanche.features.auto import input_kind
from tceem_avalanche.seeding import seeded
from tceem_avalanche.state import tensor_digest
from tceem_avalanche.streams.stream import Stream, dataset_of

_PROBES = 64
type Change = Callable[[Tensor], Tensor]


@dataclass(eq=False, kw_only=True)
class Varied(Source):
    """`inputs` are the samples as evaluation sees them, and `view(row)` as training does."""

    view: Callable[[int], Tensor]
    #: If a view is this function of the row's input: then whole batches can be read ahead.
    augment: Change | None = None

    @classmethod
    def of(
        cls, source: Source, view: Callable[[int], Tensor], augment: Change | None = None
    ) -> Varied:
        return cls(**_fields(source), view=view, augment=augment)

    def subset(self, rows: Tensor) -> Varied:
        return Varied.of(super().subset(rows), lambda row: self.view(int(rows[row])), self.augment)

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


def mapped(stream: Stream, change: Change) -> Stream:
    """For inputs in memory, and a `change` that treats one sample as it does a batch."""

    def viewed(source: Source) -> Source:
        if not isinstance(source, Varied):
            return source
        return replace(source, view=lambda row: change(source.view(row)), augment=None)

    stream = stream.with_inputs(lambda source: change(source.inputs))
    return replace(stream, train={name: viewed(source) for name, source in stream.train.items()})


def augmented(stream: Stream, flips: bool, size: int | None = None) -> Stream:
    """A random resized crop of a photo, or a shift by up to an eighth of a small image.

    For a pretrained backbone that reads `size` pixels a side, every image counts as a photo.
    """
    shape = next(iter(stream.train.values()))[0][0].shape
    if input_kind(shape) == "vector" or is_varied(stream):
        raise TceemError(
            "augment is for images that their benchmark does not augment already. Leave it out."
        )
    side = list(shape[-2:])
    crop = v2.RandomCrop(side, min(side) // 8, padding_mode="edge")
    if size or input_kind(shape) == "photo":
        crop = v2.RandomResizedCrop(size or side)
    change = v2.Compose([crop, v2.RandomHorizontalFlip(0.5 * flips)])

    def augment(image: Tensor) -> Tensor:
        return change(image) if image.ndim == 3 else change(image[None])[0]

    def varied(source: Source) -> Source:
        return Varied.of(source, lambda row: augment(source.inputs[row]), augment)

    return replace(stream, train={name: varied(source) for name, source in stream.train.items()})


def benchmark_of(stream: Stream) -> Any:
    """`stream.benchmark()`, with each augmentation as its dataset's training transform."""
    benchmark = stream.benchmark()
    for experience, source in zip(benchmark.train_stream, stream.train.values(), strict=True):
        if isinstance(source, Varied):
            experience._dataset = _dataset(source)
    return benchmark


def _dataset(source: Varied) -> Any:
    rows = RowNumbers(source)
    return dataset_of(source, rows, transform_groups=TransformGroups(rows.transforms))


class RowNumbers(torch.utils.data.Dataset[tuple[int, int]]):
    """The row numbers of `source`, which the `transforms` turn into inputs."""

    def __init__(self, source: Varied) -> None:
        self.source = source
        self.transforms = {
            "train": TupleTransform([source.view]),
            "eval": TupleTransform([lambda row: source.inputs[row]]),
        }

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, row: int) -> tuple[int, int]:
        return row, int(self.source.labels[row])
