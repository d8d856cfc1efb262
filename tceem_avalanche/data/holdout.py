"""Holding out a part of labelled rows."""

import torch
from torch import Tensor


def stratified_split(
    labels: Tensor, share: float, seed: int, groups: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The rows to keep, and `share` of each class's rows to hold out. No class is left empty.

    Rows with equal `groups`, such as the frames of one subject, stay on one side.
    """
    held = torch.zeros(len(labels), dtype=torch.bool)
    generator = torch.Generator().manual_seed(seed)
    for label in labels.unique():
        (rows,) = torch.where(labels == label)
        order = rows[torch.randperm(len(rows), generator=generator)]
        wanted = min(round(share * len(rows)), len(rows) - 1)
        if groups is None:
            held[order[:wanted]] = True
        else:
            _hold_groups(held, order, wanted, labels, groups)
    return torch.where(~held)[0], torch.where(held)[0]


def _hold_groups(held: Tensor, rows: Tensor, wanted: int, labels: Tensor, groups: Tensor) -> None:
    """Mark whole groups of `rows`, in their order, until `wanted` of the rows are held."""
    for group in dict.fromkeys(groups[rows].tolist()):
        if held[rows].sum() >= wanted:
            return
        more = held | (groups == group)
        if torch.isin(labels[groups == group], labels[~more]).all():
            held |= more
