"""The parts of an experience that are held out in turn, to measure a record on."""

from collections.abc import Iterator

import torch
from torch import Tensor

from tceem_avalanche.data.samples import Samples

#: A small task is held out a part at a time, until so many of its samples have been.
_ENOUGH, _FOLDS = 200, 5


def folds[S: Samples](samples: S) -> Iterator[tuple[S, S]]:
    """Pairs of a part to fit on, which has every class, and a part to score.

    A small task gives several, whose scored parts do not overlap. They follow from the labels and
    groups alone, so the expert and the selector hold out the same first part.
    """
    if samples.held_out is not None or len(samples) >= _ENOUGH * _FOLDS:
        rest, held_out = samples.split()
        yield from [(rest, held_out)] * bool(len(held_out))
        return
    labels, done = samples.labels.cpu(), 0
    dealt = _dealt(labels, samples.groups)
    for fold in range(_FOLDS):
        held = (dealt == fold) & torch.isin(labels, labels[dealt != fold])
        if held.any() and done < _ENOUGH:
            done += int(held.sum())
            yield samples.subset(torch.where(~held)[0]), samples.subset(torch.where(held)[0])


def first_fold[S: Samples](samples: S) -> tuple[S, S]:
    """The held-out part is empty if there are too few samples."""
    return next(folds(samples), (samples, samples.subset(torch.arange(0))))


def late_epochs(epochs: int) -> int:
    """An expert is tested on the first fold, and then trains on it too for so many last epochs."""
    return epochs // 4 or min(1, epochs - 1)


def _dealt(labels: Tensor, groups: Tensor | None) -> Tensor:
    """A fold for each row. Each class's groups are dealt out in turn, and stay whole."""
    # If each class is one subject, that subject's new inputs are all that can be foreseen.
    if groups is None or len(torch.stack([labels, groups]).unique(dim=1).T) == len(labels.unique()):
        groups = torch.arange(len(labels))
    names, groups = groups.unique(return_inverse=True)
    generator = torch.Generator().manual_seed(len(labels))
    shuffle = torch.rand(len(names), dtype=torch.float64, generator=generator)
    classes = labels.new_zeros(len(names)).scatter_reduce(0, groups, labels, "amax")
    return (classes + shuffle).argsort().argsort()[groups] % _FOLDS
