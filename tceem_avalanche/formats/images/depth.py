"""Which values of an image of more than 8 bits are black and white.

A file rarely says: 12-bit cameras write 16-bit files, and floats may run to 1 or to 255. One image
cannot show it either, since it may be dark. So the first domain with such files fixes their range,
and the model keeps it.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tceem_avalanche.errors import TceemError

Range = tuple[float, float]
#: For "integer" and "float" files: {"black": ..., "white": ...}.
Ranges = Mapping[str, Mapping[str, Any]]

#: What a model means if it states no ranges.
FULL_RANGES: Ranges = {
    "integer": {"black": 0, "white": 65535},
    "float": {"black": 0, "white": 1},
}
_UNSIGNED = [(0, 2**bits - 1) for bits in (8, 10, 12, 14, 16)]
#: The whites that an image cannot reach by being a dark one of a wider usual range.
_PLAIN = {"integer": (65535,), "float": (1, 255, 65535)}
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
        """The narrowest usual range that holds these values."""
        is_float = self.kind == "float"
        if self.low < -_OVERSHOOT * self.high:
            return None
        if is_float and self.fits(0, 1):
            return None if 0 < self.high < _FAINT else (0, 1)
        if is_float and self.high < 8:  # as likely standardised, or in a physical unit
            return None
        return next((r for r in _UNSIGNED if self.fits(*r, slack=_OVERSHOOT * is_float)), None)


def value_range(extent: Extent, ranges: Ranges) -> Range:
    """Black and white for one image. Its brightness never chooses between two readings."""
    values = f"its values run from {extent.low:g} to {extent.high:g}"
    if known := ranges.get(extent.kind):
        black, white = known["black"], known["white"]
        if not extent.fits(black, white):
            raise TceemError(
                f"{values}, but the model reads {extent.kind} images from {black:g} to {white:g}; "
                "scale it to that range, or save it with 8 bits"
            )
        return black, white
    if (usual := extent.usual) and (usual[1] in _PLAIN[extent.kind] or extent.high == 0):
        return usual
    raise TceemError(
        f"{values}, and neither the file nor the model says which value is white, as in 12-bit "
        "data or a dark 16-bit image; save it with 8 bits, or first learn a domain of such images"
    )


def ranges_for(domains: Sequence[Sequence[Extent]], ranges: Ranges) -> Ranges:
    """`ranges`, with one for each new kind of file in the `domains` that are to be learned."""
    result = dict(ranges)
    for kind in sorted({extent.kind for domain in domains for extent in domain}):
        extents = [own for domain in domains if (own := [e for e in domain if e.kind == kind])]
        highs = [max(extent.high for extent in own) for own in extents]
        whole = Extent(kind, min(0, *(e.low for own in extents for e in own)), max(highs))
        black, white = whole.usual or (whole.low, max(0, whole.high))
        known = result.setdefault(kind, {"black": black, "white": white})
        black, white = known["black"], known["white"]
        faint = [high for high in highs if 0 < high - black < _FAINT * (white - black)]
        if faint or not whole.fits(black, white):
            raise TceemError(
                f"The model reads {kind} images from {black:g} to {white:g}, but a domain's run "
                f"from {whole.low:g} to {min(faint or [whole.high]):g}. Scale them to that range, "
                "save them with 8 bits, or start a new model with the domain of the widest range."
            )
    return result
