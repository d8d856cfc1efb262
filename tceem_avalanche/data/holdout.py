"""Holding out a part of labelled rows."""

import torch
from torch import Tensor


def stratified_split(
    labels: Tensor, share: float, seed: int, groups: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The rows to keep, and `share` of each class's rows to hold out. No class is left empty.

    Rows with equal `groups`, such as the frames of one subject, stay on one side. The share is
    then met as nearly as whole groups allow, and nothing is held out of a single group.
    """
    _, classes, sizes = labels.unique(return_inverse=True, return_counts=True)
    generator = torch.Generator().manual_seed(seed)
    by_class = classes.argsort(stable=True).split(sizes.tolist())
    orders = [rows[torch.randperm(len(rows), generator=generator)] for rows in by_class]
    wanted = [min(round(share * len(rows)), len(rows) - 1) for rows in orders]
    if groups is None:
        held = torch.zeros(len(labels), dtype=torch.bool)
        for rows, count in zip(orders, wanted, strict=True):
            held[rows[:count]] = True
    else:
        held = _whole_groups(orders, wanted, classes, groups.unique(return_inverse=True)[1])
    return torch.where(~held)[0], torch.where(held)[0]


def _whole_groups(
    orders: list[Tensor], wanted: list[int], classes: Tensor, groups: Tensor
) -> Tensor:
    """Which rows to hold: in the given orders, each group that brings `wanted` nearer."""
    pairs, counts = (groups * len(orders) + classes).unique(return_counts=True)
    starts = [0, *(pairs // len(orders)).bincount().cumsum(0).tolist()]
    cells = list(zip((pairs % len(orders)).tolist(), counts.tolist(), strict=True))
    sizes, taken = groups.bincount().tolist(), [0] * len(orders)
    most = [max(count, 3 * len(rows) // 4) for rows, count in zip(orders, wanted, strict=True)]
    held, tried = [False] * len(sizes), [False] * len(sizes)

    def hold(group: int, if_nearer: bool) -> bool:
        parts = cells[starts[group] : starts[group + 1]]
        gain = sum(abs(wanted[c] - taken[c]) - abs(wanted[c] - taken[c] - n) for c, n in parts)
        if (if_nearer and gain <= 0) or any(taken[c] + n > most[c] for c, n in parts):
            return False
        for c, n in parts:
            taken[c] += n
        held[group] = True
        return True

    for c, rows in enumerate(orders):
        for group in groups[rows].tolist():
            if taken[c] >= wanted[c]:
                break
            if not tried[group]:
                tried[group] = True
                hold(group, if_nearer=True)
    for c, rows in enumerate(orders):
        if wanted[c] and not taken[c]:  # all its groups are large: the smallest that can go
            candidates = sorted(dict.fromkeys(groups[rows].tolist()), key=sizes.__getitem__)
            any(hold(group, if_nearer=False) for group in candidates)
    return torch.tensor(held, dtype=torch.bool)[groups]
