"""The offset and scale of a column of numbers that float32 would blur or overflow."""

import math

import numpy as np

#: The greatest input whose square float32 can hold, with room to add some up.
LARGEST_INPUT = 1e17
#: float32 has about a thousand steps in a spread that is this share of the numbers' size.
_LEAST_SPREAD = 1e-4
#: A smaller spread is the rounding error of float64, as between 0.1 + 0.2 and 0.3.
_ROUNDING = 1e-13
_SAMPLED = 10_000


def offset_and_scale(values: np.ndarray) -> dict[str, float]:
    """{"offset": ..., "scale": ...} for these finite numbers, or nothing if float32 holds them.

    Both come in coarse steps and follow the median, so that a few values of a column give what
    many do, and an outlier changes nothing.

    >>> offset_and_scale(np.array([1013.2, 1013.25]))
    {}
    >>> offset_and_scale(np.array([1234567890.1, 1234567890.7, 1234567891.2, -9999]))
    {'offset': 1234570000.0, 'scale': 1.0}
    """
    distinct = np.unique(values[:: max(1, len(values) // _SAMPLED)])
    offset = _offset(distinct)
    size = float(np.median(abs(distinct - offset)))
    if (largest := max(values.max() - offset, offset - values.min())) > LARGEST_INPUT:
        size = largest
    scale = 1.0 if not size or 1e-9 < size < 1e12 else 1e6 ** round(math.log10(size) / 6)
    return {"offset": offset, "scale": scale} if (offset, scale) != (0, 1) else {}


def _offset(distinct: np.ndarray) -> float:
    """The median, to as few of 3, 6, 9 or 12 digits as will do."""
    centre = float(np.median(distinct))
    spread = float(np.median(abs(distinct - centre)))
    if not _ROUNDING * abs(centre) < spread < _LEAST_SPREAD * abs(centre):
        return 0.0
    if all(float(f"{value:.6e}") == value for value in distinct):  # float32 has seven digits
        return 0.0
    offsets = [float(f"{centre:.{digits - 1}e}") for digits in (3, 6, 9, 12)]
    return next(offset for offset in offsets if spread >= _LEAST_SPREAD * abs(centre - offset))
