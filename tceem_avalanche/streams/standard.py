"""Streams from MNIST, Fashion-MNIST and scikit-learn's digits."""

import contextlib
import io
import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F
from torchvision import datasets

from tceem_avalanche.data.holdout import stratified_split
from tceem_avalanche.data.source import Source
from tceem_avalanche.errors import TceemError
from tceem_avalanche.options import Count, Index
from tceem_avalanche.seeding import derive_seed
from tceem_avalanche.streams.stream import Stream

DIGITS = [str(digit) for digit in range(10)]
MAX_BYTES = 2**34
#: Images for all five pairs together; with fewer, a test set could be empty.
_Total = Annotated[int, Field(ge=100)]


def read_mnist(
    data_dir: Path, name: str = "MNIST", samples: int | None = None
) -> tuple[Source, Source]:
    """The training and test images as bytes, padded to 32 px.

    `samples` limits the training images, and the test images to a quarter of that.
    """
    dataset = getattr(datasets, name)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            parts = [dataset(data_dir, train, download=True) for train in (True, False)]
    except (RuntimeError, OSError, EOFError, ValueError, AssertionError) as error:
        files = ", ".join(file for file, _ in dataset.resources)
        raise TceemError(
            f"{name} is missing or damaged and could not be downloaded "
            f"({str(error).splitlines()[0] if str(error) else type(error).__name__}). Put {files} "
            f"into {data_dir / name / 'raw'}, which must be writable, or name another data folder."
        ) from error
    train, test = (
        Source(F.pad(part.data[:count, None], (2,) * 4), part.targets[:count])
        for part, count in zip(parts, (samples, samples and -(-samples // 4)), strict=True)
    )
    return train, test


def scaled(source: Source) -> Tensor:
    return source.inputs.float().div_(255)


def split_in_pairs(train: Source, test: Source, class_il: bool = False) -> Stream:
    def pairs(source: Source) -> dict[str, Source]:
        labels = source.labels if class_il else source.labels % 2
        masks = {f"{low}-{low + 1}": source.labels // 2 == low // 2 for low in range(0, 10, 2)}
        return {name: Source(source.inputs[mask], labels[mask]) for name, mask in masks.items()}

    return Stream(pairs(train), pairs(test), DIGITS if class_il else ["even", "odd"])


def split_digits() -> Stream:
    """scikit-learn's 8 px digits in five pairs, even against odd. Needs no download."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    whole = Source(torch.tensor(digits.images[:, None] / 16).float(), torch.tensor(digits.target))
    train, test = stratified_split(whole.labels, 0.25, seed=0)
    return split_in_pairs(whole.subset(train), whole.subset(test))


def split_mnist(data_dir: Path, samples: _Total | None = None) -> Stream:
    """MNIST in five pairs of digits, even against odd (domain-IL)."""
    return split_in_pairs(*read_mnist(data_dir, samples=samples)).with_inputs(scaled)


def split_mnist_class_il(data_dir: Path, samples: _Total | None = None) -> Stream:
    """MNIST in five pairs of digits, ten classes (class-IL)."""
    stream = split_in_pairs(*read_mnist(data_dir, samples=samples), class_il=True)
    return stream.with_inputs(scaled)


def split_fashion(data_dir: Path, samples: _Total | None = None) -> Stream:
    """Fashion-MNIST in five pairs of classes, even against odd class number (domain-IL)."""
    return split_in_pairs(*read_mnist(data_dir, "FashionMNIST", samples)).with_inputs(scaled)


def permuted_mnist(
    data_dir: Path, experiences: Count = 5, samples: Count | None = None, seed: Index = 0
) -> Stream:
    """MNIST with the pixels in another fixed order in each experience."""

    def permute(images: Tensor, number: int) -> Tensor:
        generator = torch.Generator().manual_seed(derive_seed(seed, number))
        order = torch.randperm(images[0].numel(), generator=generator)
        return images.flatten(1)[:, order].view_as(images)

    names = [f"permutation-{number}" for number in range(experiences)]
    return _transformed(data_dir, names, permute, samples)


def rotated_mnist(data_dir: Path, experiences: Count = 5, samples: Count | None = None) -> Stream:
    """MNIST turned anticlockwise by angles spread evenly over [0, 180) degrees."""

    def rotate(images: Tensor, number: int) -> Tensor:
        cos, sin = (f(math.pi * number / experiences) for f in (math.cos, math.sin))
        turn = torch.tensor([[[cos, -sin, 0], [sin, cos, 0]]])
        grid = F.affine_grid(turn, [1, *images.shape[1:]], align_corners=False)
        # As the channels of one image, all of them share one grid.
        return F.grid_sample(images.transpose(0, 1), grid, align_corners=False).transpose(0, 1)

    names = [f"{180 * number / experiences:g}-degrees" for number in range(experiences)]
    return _transformed(data_dir, names, rotate, samples)


def _transformed(
    data_dir: Path, names: list[str], change: Callable[[Tensor, int], Tensor], samples: int | None
) -> Stream:
    train, test = read_mnist(data_dir, samples=samples)
    if 4 * len(names) * (train.inputs.nbytes + test.inputs.nbytes) > MAX_BYTES:
        raise TceemError(
            f"{len(names)} experiences of this size are past the limit of 16 GiB. Make each "
            "smaller with the stream's option samples, as in permuted-mnist:samples=2000."
        )

    def versions(source: Source) -> dict[str, Source]:
        images = scaled(source)
        return {n: Source(change(images, i), source.labels) for i, n in enumerate(names)}

    return Stream(versions(train), versions(test), DIGITS)
