"""Filling the empty cells of a table from the task's own statistics."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from tceem_avalanche.data.concealing import concealed
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.devices import one_thread
from tceem_avalanche.seeding import seeded
from tceem_avalanche.selectors.components import principal_components
from tceem_avalanche.state import Component

_ROWS, _RANK, _ROUNDS = 5000, 24, 12
_REACH = 3


class Filler(Component):
    """Predicts a row's missing numbers from its others, through a few principal components.

    A column that the task never had is filled with 0. No column's unit matters.
    """

    def __init__(self, samples: Samples) -> None:
        count = len(some := samples.at_most(_ROWS))
        rows, empty = tamed(some.inputs), some.inputs.isnan()
        self.missing = (empty.sum(0) + 0.5) / (count + 1)
        rows = concealed(rows.where(~empty, rows.nanmean(0).nan_to_num()), some.labels)
        self.mean, self.spread = rows.mean(0), rows.std(0, correction=0) * (rows != rows[0]).any(0)
        units = self._units(rows)
        with seeded("filler"):
            for _ in range(3 if empty.any() else 1):
                fit = principal_components(units, min(_RANK, count // 10, rows.shape[1] // 2))
                noise = max(0.0, fit.total - float(fit.variances.sum())) / rows.shape[1]
                self.basis = fit.basis * (fit.variances / (fit.variances + noise + 1e-9)).sqrt()
                units = self._completed(units, empty)[0]

    def guess(self, rows: Tensor) -> Tensor:
        """Every cell as the components would have it."""
        empty = rows.isnan()
        return (
            self.mean + self.spread * self._completed(self._units(rows).where(~empty, 0), empty)[1]
        )

    def _units(self, rows: Tensor) -> Tensor:
        return ((rows - self.mean) / self.spread).where(self.spread > 0, 0)

    def _completed(self, units: Tensor, empty: Tensor) -> tuple[Tensor, Tensor]:
        back = self.basis.T
        for _ in range(_ROUNDS):
            guess = units @ self.basis @ back
            units = guess.where(empty, units)
        return units, guess


def filled(rows: Tensor, fillers: Sequence[Filler]) -> Tensor:
    """Each row as filled by the task that best explains its other cells and which are empty."""
    empty = rows.isnan()
    means, spreads = (torch.stack([getattr(f, n) for f in fillers]) for n in ("mean", "spread"))
    scale = (spreads.square().mean(0) + (means - means.mean(0)).square().mean(0) / 100).sqrt()
    best, least = rows, torch.full_like(rows[:, 0], torch.inf)
    for filler in fillers:
        guess = filler.guess(rows)
        # Components that span a narrow table reproduce any row, so the mean counts too.
        gaps = (rows - guess).square() + (rows - filler.mean).square()
        misfit = (gaps / scale.square()).where(~empty & (scale > 0), 0).sum(1)
        cost = misfit - 2 * torch.where(empty, filler.missing, 1 - filler.missing).log().sum(1)
        best, least = guess.where((cost <= least)[:, None], best), least.minimum(cost)
    return rows.where(~empty, best)


def completed_with(fill: Callable[[Tensor], Tensor], samples: Samples) -> Samples:
    """`samples`, with `fill` applied to the rows with an empty cell; themselves if none has."""
    if not (gaps := (rows := samples.inputs).isnan().any(1)).any():
        return samples
    parts = list(map(fill, rows[gaps].split(8192)))
    return samples.with_inputs(rows.index_put((gaps,), torch.cat(parts)), samples)


def completed_by(filler: Filler, samples: Samples) -> Samples:
    """`samples`, with their empty cells filled by one task."""
    return completed_with(lambda rows: filled(rows, [filler]), samples)


def tamed(rows: Tensor) -> Tensor:
    """With the values cut back that lie far outside the central 98% of their column.

    One cell of -9999 would otherwise set its column's deviation.
    """
    levels = torch.tensor([0.01, 0.99])
    low, high = rows.cpu().nanquantile(levels, 0, interpolation="nearest").to(rows.device)
    reach = (_REACH * (high - low)).where(high > low, torch.inf)
    return rows.clamp((low - reach).nan_to_num(-torch.inf), (high + reach).nan_to_num(torch.inf))


@one_thread()
def for_learning(samples: Samples) -> tuple[Samples, tuple[Filler, ...]]:
    """A table's rows with no empty cell, and what fills those of new rows. Others pass."""
    if not samples.table:
        return samples, ()
    given = len(samples) - samples.inputs.isnan().count_nonzero(0)
    # One or two values in an empty column would stand in its statistics as they are.
    if (are_lone := (given > 0) & (given < min(3, len(samples) / 2))).any():
        samples = samples.with_inputs(samples.inputs.masked_fill(are_lone, torch.nan))
    filler = Filler(samples)
    samples = completed_by(filler, samples)
    samples.held_out = samples.held_out and completed_by(filler, samples.held_out)
    return samples, (filler,)
