"""Changing the rows of small classes, whose statistics would otherwise give the rows away."""

import torch
from torch import Tensor
from torch.nn import functional as F

from tceem_avalanche.seeding import derive_seed
from tceem_avalanche.state import tensor_digest

#: A class with fewer different rows than this is blurred.
LEAST_ROWS = 5
#: The noise, as a share of the spread within the task's classes.
_NOISE = 0.5
_MOST_ROWS = 1000
#: A record keeps too few directions to span a class of more rows than this.
_SPANNED = 450


def row_marks(rows: Tensor) -> Tensor:
    """A number for each of `rows` (n, d), which is equal for copies."""
    weights = torch.linspace(1, 2, rows.shape[1], device=rows.device).sqrt()
    return torch.cat([((part - rows[0]) * weights).sum(1) for part in rows.split(256)])


def thinned(labels: Tensor, count: int) -> Tensor:
    """The positions of about `count` rows at the most, in order. Only large classes lose any.

    A class keeps all its rows, or half at most. Were it to lose a few, the mean of those would
    follow from two stored means.
    """
    if len(labels) <= count:
        return torch.arange(len(labels))
    members = [torch.where(labels == label)[0] for label in labels.unique()]
    each = max(count // len(members), 100)
    return torch.cat([rows[:: -(-len(rows) // each)] for rows in members]).sort().values.cpu()


def in_tiny_class(rows: Tensor, labels: Tensor) -> Tensor:
    """Whether each of `rows` (n, d) is in a class of too few different ones. Copies count once."""
    tiny = torch.zeros_like(labels, dtype=torch.bool)
    for label in labels.unique():
        if _different(rows, torch.where(labels == label)[0]) < LEAST_ROWS:
            tiny |= labels == label
    return tiny


def _different(rows: Tensor, members: Tensor) -> int:
    return len(row_marks(rows[members[:_MOST_ROWS]]).unique())


def concealed(rows: Tensor, labels: Tensor) -> Tensor:
    """What statistics may be taken of in place of `rows` (n, d); `rows` if no class is small."""
    return _turned(_blurred(rows, labels), labels)


def _turned(rows: Tensor, labels: Tensor) -> Tensor:
    """With the weaker half of each small class's directions turned into random ones.

    A record keeps several sets of directions. Together they would span a class that has fewer rows
    than columns, and the rows can be solved for from their span. Distances in a class stay.
    """
    classes = (torch.where(labels == label)[0] for label in labels.unique())
    if not (small := [own for own in classes if LEAST_ROWS <= _different(rows, own) <= _SPANNED]):
        return rows
    scale = _deviations(rows).cpu()
    most, result = min(_SPANNED, int((scale > 0).sum())), rows
    for members in small:
        own = (rows[members] - rows[members[0]]).cpu()
        firsts, copies = _copies(own)
        if len(firsts) <= most:
            result = rows.clone() if result is rows else result
            units = (own[firsts] / scale).where(scale > 0, 0)
            turn = _turn(units - units.mean(0), seed=int(members[0]))
            result[members] += (turn * scale)[copies].to(rows.device)
    return result


def _deviations(rows: Tensor) -> Tensor:
    """Of each column, without a copy of the rows. A constant column gives exactly 0."""
    return rows.std(0, correction=0).where(rows.amax(0) > rows.amin(0), 0)


def _copies(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The positions of the first of each row, in order, and each row's place among those."""
    kinds = row_marks(rows).unique(return_inverse=True)[1]
    places = torch.arange(len(rows))
    return places.scatter_reduce(0, kinds, places, "amin", include_self=False)[kinds].unique(
        return_inverse=True
    )


def _turn(centred: Tensor, seed: int) -> Tensor:
    """What to add to `centred`, so that only the stronger half of its directions stay."""
    kept = len(centred) // 2
    squares, mixes = torch.linalg.eigh((centred @ centred.T).double())
    # Rounding must give no length to a direction that has none.
    lengths = squares[:-kept].where(squares[:-kept] > 1e-6 * squares[-1], 0).sqrt().float()
    mixes = mixes[:, :-kept].float()
    weak = mixes @ (mixes.T @ centred)
    # The seed need not be secret: what these directions replace is gone.
    generator = torch.Generator().manual_seed(derive_seed("turn", seed))
    directions = F.normalize(torch.randn(centred.shape, generator=generator) * weak.norm(dim=0))
    return (mixes * lengths) @ (mixes.T @ directions) - weak


def _blurred(rows: Tensor, labels: Tensor) -> Tensor:
    """With noise on the rows of tiny classes."""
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
