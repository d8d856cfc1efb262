"""Blurring the rows of tiny classes, whose statistics would otherwise be the rows themselves."""

import torch
from torch import Tensor

from tceem_avalanche.state import tensor_digest

#: A class with fewer different rows than this is blurred.
LEAST_ROWS = 5
#: The noise, as a share of the spread within the task's classes.
_NOISE = 0.5
_MOST_ROWS = 1000


def in_tiny_class(rows: Tensor, labels: Tensor) -> Tensor:
    """Whether each of `rows` (n, d) is in a class of too few different ones. Copies count once."""
    direction = torch.linspace(1, 2, rows.shape[1], device=rows.device).sqrt()
    tiny = torch.zeros_like(labels, dtype=torch.bool)
    for label in labels.unique():
        some = rows[torch.where(labels == label)[0][:_MOST_ROWS]]
        if len(((some - some[0]) * direction).sum(1).unique()) < LEAST_ROWS:
            tiny |= labels == label
    return tiny


def concealed(rows: Tensor, labels: Tensor) -> Tensor:
    """`rows` (n, d), with noise on those of tiny classes; `rows` itself if there are none."""
    if not (tiny := in_tiny_class(rows, labels)).any():
        return rows
    some = torch.linspace(0, len(rows) - 1, min(len(rows), _MOST_ROWS)).long()
    gaps, spread, freedom = _variation(rows[some].cpu(), labels[some].cpu())
    # Copies get the same noise, or their mean would lose it again.
    distinct, copies = rows[tiny].cpu().unique(dim=0, return_inverse=True)
    generator = torch.Generator().manual_seed(_secret(rows[some]))
    # Mostly along the directions in which the task varies, so that its classes stay apart.
    along = (
        torch.randn(len(distinct), len(gaps), generator=generator) @ gaps / max(1, freedom) ** 0.5
    )
    across = torch.randn(distinct.shape, generator=generator) * spread
    noise = _NOISE * (along + across * (LEAST_ROWS / (LEAST_ROWS + freedom)) ** 0.5)
    # Where no class varies, a value hides behind noise that follows its own distance from the rest.
    apart = (distinct - rows[some].mean(0).cpu()) * (spread == 0)
    noise += _NOISE * apart * torch.randn(distinct.shape, generator=generator)
    return rows.index_put((tiny,), rows[tiny] + noise[copies].to(rows.device))


def _variation(rows: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, int]:
    """The rows less their class's mean, each column's deviation, and the degrees of freedom."""
    classes, members = labels.unique(return_inverse=True)
    sums = rows.new_zeros(len(classes), rows.shape[1]).index_add_(0, members, rows)
    gaps = rows - (sums / members.bincount()[:, None])[members]
    if freedom := max(0, len(rows.unique(dim=0)) - len(classes)):
        return gaps, (gaps.square().sum(0) / (len(rows) - len(classes))).sqrt(), freedom
    # With one row a class, the spread between classes stands in, or else the row's own size.
    return 0 * gaps, rows.std(0) if len(classes) > 1 else rows[0].abs() / 2, 0


def _secret(rows: Tensor) -> int:
    """A seed that only the data gives, so that nobody can draw the noise again and subtract it.

    Among enough rows their order is secret enough, and does not depend on a column's unit.
    """
    source = rows.argsort(dim=0, stable=True) if len(rows.unique(dim=0)) >= 30 else rows
    return int(tensor_digest(source)[:15], 16)
