"""Which values of an image of more than 8 bits are black and white.

A file rarely says: 12-bit cameras write 16-bit files, and floats may run to 1 or to 255. So a
file is read by the narrowest usual range that holds it. That would brighten a dark image, so a
domain with dark images among others fixes one range, which the model keeps.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tceem_avalanche.errors import TceemError

Range = tuple[float, float]
#: For "integer" and "float" files: {"black": ..., "white": ..., "fixed": ...}.
Ranges = Mapping[str, Mapping[str, Any]]

#: What a model means if it states no ranges.
FULL_RANGES: Ranges = {
    "integer": {"black": 0, "white": 65535, "fixed": True},
    "float": {"black": 0, "white": 1, "fixed": True},
}
_UNSIGNED = [(0, 2**bits - 1) for bits in (8, 10, 12, 14, 16)]
#: How far sharpening or resampling may push a float past its range, as a share of the range.
_OVERSHOOT = 0.1
#: The share of a range below which an image is as good as black.
_FAINT = 1 / 64


class Extent(NamedTuple):
    """The least and greatest value of an image, or of several."""

    kind: str
    low: float
    high: float

    def fits(self, black: float, white: float, slack: float = _OVERSHOOT) -> bool:
        margin = slack * (white - black)
        return black - margin <= self.low and self.high <= white + margin

    @property
    def usual(self) -> Range | None:
        is_float = self.kind == "float"
        if self.low < -_OVERSHOOT * self.high:
            return None
        if is_float and self.fits(0, 1):
            return None if 0 < self.high < _FAINT else (0, 1)
        if is_float and self.high < 8:  # as likely standardised, or in a physical unit
            return None
        return next((r for r in _UNSIGNED if self.fits(*r, slack=_OVERSHOOT * is_float)), None)


def value_range(extent: Extent, ranges: Ranges) -> Range:
    """Black and white for one image, whatever other images are read with it."""
    known, usual = ranges.get(extent.kind), extent.usual
    if known and known["fixed"]:
        black, white = known["black"], known["white"]
        if extent.fits(black, white):
            return black, white
        if extent.high < 4 * white:  # too near to be data of another depth
            usual = None
    if usual is None:
        raise TceemError(
            f"its values run from {extent.low:g} to {extent.high:g}, unlike those of the model's "
            "images; scale it as they were, or save it with 8 bits"
        )
    return usual


def ranges_for(domains: Sequence[Sequence[Extent]], ranges: Ranges) -> Ranges:
    """`ranges`, completed so that the images of each domain can be read on one scale."""
    result = dict(ranges)
    for kind in sorted({extent.kind for domain in domains for extent in domain}):
        extents = [[extent for extent in domain if extent.kind == kind] for domain in domains]
        usual = [{extent.usual for extent in domain} for domain in extents]
        if kind not in result:
            _, lows, highs = zip(*(extent for domain in extents for extent in domain), strict=True)
            whole = Extent(kind, min(0, *lows), max(highs))
            black, white = whole.usual or (whole.low, max(0, whole.high))
            result[kind] = {"black": black, "white": white, "fixed": False}
        if any(len(found) > 1 or None in found for found in usual):
            result[kind] = {**result[kind], "fixed": True}
    return result


def require_one_scale(domain: Sequence[Extent], ranges: Ranges) -> None:
    """The images of a domain that is to be learned must be comparable, and not all black."""
    scales = {(extent.kind, value_range(extent, ranges)) for extent in domain}
    for kind, (black, white) in scales:
        high = max(extent.high for extent in domain if extent.kind == kind)
        if len(scales) > len(dict(scales)) or 0 < high - black < _FAINT * (white - black):
            raise TceemError(
                f"The model reads {kind} images from {ranges[kind]['black']:g} to "
                f"{ranges[kind]['white']:g}, but a domain's values reach {high:g}. Scale its "
                "images to that range, or save them with 8 bits."
            )
