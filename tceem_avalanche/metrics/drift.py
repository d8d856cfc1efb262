"""Whether new inputs differ from learned ones by more than chance, from stored moments alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

#: Means that differ by less than this share of their size differ by rounding.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Moments:
    """Of d quantities over some learned samples. A mean is NaN where they do not have one."""

    mean: np.ndarray
    variance: np.ndarray
    #: How many samples there are, and how many independent ones they are taken to be worth.
    #: The latter may be a number for each quantity, if some are often missing.
    size: int
    count: float | np.ndarray

    @classmethod
    def of_shares(cls, shares: np.ndarray, size: int, count: float) -> Moments:
        """For quantities that are 1 in these `shares` of the samples, and 0 in the others."""
        return cls(shares, shares * (1 - shares), size, count)

    @classmethod
    def pooled(cls, parts: Sequence[Moments]) -> Moments:
        """Of the samples of all `parts` together."""
        means = np.array([part.mean for part in parts])
        weights = np.array([[part.size] for part in parts]) * ~np.isnan(means)
        mean = _average(means, weights)
        variances = np.array([part.variance for part in parts]) + (means - mean) ** 2
        size, count = sum(part.size for part in parts), sum(part.count for part in parts)
        return cls(mean, _average(variances, weights), size, count)


class MeanShift(NamedTuple):
    """For each of d quantities. All but the p-value are NaN where nothing can be compared."""

    #: The mean that the inputs' domains had, and the one that the inputs have.
    learned: np.ndarray
    now: np.ndarray
    #: Their difference in standard deviations.
    deviations: np.ndarray
    #: Two-sided, and not corrected for the number of quantities.
    p_value: np.ndarray


def mean_shift(
    values: np.ndarray,
    domains: Sequence[Sequence[Moments]],
    routed: np.ndarray,
    possible: np.ndarray,
    allowance: float = 0.0,
) -> MeanShift:
    """A t-test of each column's mean, against any mix of domains that the inputs may come from.

    Each input bounds its expected value by the least and the greatest mean among its possible
    domains. The test is of how far the inputs' mean lies outside the mean of those bounds.

    Parameters
    ----------
    values : (n, d), with NaN for a missing value.
    domains : for each domain, the moments of all its samples, and then of any parts that new
        inputs may resemble alone.
    routed : (n,), the likeliest domain of each input.
    possible : (n, domains), True for each domain that an input may come from.
    allowance : a difference that is no shift, however many inputs show it.

    Examples
    --------
    >>> learned = Moments(np.zeros(1), np.ones(1), 100, 100)
    >>> values, routed = np.full((100, 1), 0.2806), np.zeros(100, int)
    >>> mean_shift(values, [[learned]], routed, np.ones((100, 1), bool)).p_value.round(3)
    array([0.05])
    """
    rows = []
    kinds, kind_of = np.unique(np.column_stack([routed, possible]), axis=0, return_inverse=True)
    for number, (domain, *marks) in enumerate(kinds.tolist()):
        parts = [part for own, mark in zip(domains, marks, strict=True) if mark for part in own]
        means, whole = [part.mean for part in parts], domains[domain][0]
        gaps = values[kind_of == number] - whole.mean
        rows.append(
            [
                np.isfinite(gaps).sum(0),
                whole.mean,
                np.fmin.reduce(means),
                np.fmax.reduce(means),
                whole.variance,
                np.fmax.reduce([part.variance / part.count for part in domains[domain]]),
                np.broadcast_to(whole.count, whole.mean.shape),
                _average(gaps, np.isfinite(gaps)),
                _average(gaps**2, np.isfinite(gaps)),
            ]
        )
    counts, *figures = np.array(rows).transpose(1, 0, 2)
    averages = (_average(figure, counts) for figure in figures)
    learned, low, high, variance, uncertainty, count, gap, square = averages
    now = learned + gap
    # The larger variance, on both sides: the learned samples may have missed the rare values.
    variance = np.fmax(variance, square - gap**2)
    uncertainty = np.fmax(uncertainty, variance / count)
    outside = np.maximum(low - now, now - high) - allowance - _ROUNDING * abs(learned)
    with np.errstate(divide="ignore", invalid="ignore"):
        t = np.where(outside > 0, outside / np.sqrt(variance / counts.sum(0) + uncertainty), 0)
        p_value = 2 * special.stdtr(np.fmax(count - 1, 1), -t)
        return MeanShift(learned, now, gap / np.sqrt(variance), p_value)


def excess_p_value(found: int, total: int, level: float, count: float) -> float:
    """The chance that `found` or more of `total` new samples lie below a learned quantile.

    It is the `level` quantile of `count` samples. The share below it then follows a beta
    distribution, so the number follows a beta-binomial one.
    """
    from scipy.stats import betabinom

    return float(betabinom.sf(found - 1, total, level * (count + 1), (1 - level) * (count + 1)))


def _average(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Down each column; NaN where all its weights are 0."""
    with np.errstate(invalid="ignore"):
        return (np.where(weights > 0, values, 0) * weights).sum(0) / weights.sum(0)
