"""A user's image files, checked before any is learned from."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from tceem_avalanche.errors import TceemError, listed
from tceem_avalanche.formats.images.decoding import Bands, UnreadableError, decoded
from tceem_avalanche.formats.images.depth import Extent, ranges_for, value_range
from tceem_avalanche.formats.images.entry import ImageEntry
from tceem_avalanche.formats.images.image_format import (
    PHOTO_SIDE,
    SMALL_IMAGE,
    ImageFiles,
    ImageFormat,
    decode_all,
)
from tceem_avalanche.formats.input_format import Format, required
from tceem_avalanche.formats.names import numbered
from tceem_avalanche.progress import track

#: The spread between channels, of 255, that compression alone does not give a grey image.
_VISIBLE_COLOUR = 8
_KEPT_BYTES = 2**26


class Inspected(NamedTuple):
    #: Of the decoded pixels, so that it is the same for a copy in another format.
    digest: str
    size: tuple[int, int]
    is_draft: bool
    #: The greatest spread between the channels of a pixel, of 255.
    colour: float
    extent: Extent | None
    #: Those of a small image of 8 bits, which then need not be decoded again.
    pixels: np.ndarray | None


def _inspect(
    entry: ImageEntry, draft: int | None = 2 * SMALL_IMAGE, room: int = 0
) -> Inspected | str:
    try:
        image = decoded(entry.source, partial(_summary, room=room), entry.iris, draft)
    except UnreadableError as error:
        return f"{entry} ({error})"
    digests, colours, pixels = zip(*image.strips, strict=True)
    colour = max(colours) * (255 / max(image.extent.high, 1) if image.extent else 1)
    digest = digests[0] if len(digests) == 1 else hashlib.sha256(repr(digests).encode()).hexdigest()
    is_plain = max(image.size) <= SMALL_IMAGE and not (image.is_draft or image.extent)
    kept = pixels[0] if is_plain and len(pixels) == 1 else None
    return Inspected(digest, image.size, image.is_draft, colour, image.extent, kept)


def _summary(bands: Bands, room: int) -> tuple[str, float, np.ndarray | None]:
    """A strip's digest and colour, and its first band if that takes at most `room` bytes."""
    first, *others = map(np.asarray, bands)
    pixels = np.dstack([first, *others])
    step, colour = max(1, min(pixels.shape[:2]) // SMALL_IMAGE), 0.0
    if pixels.shape[2] > 1:
        red, green, blue = pixels[::step, ::step].transpose(2, 0, 1).astype(np.float32)
        colour = float(max(abs(red - green).max(), abs(blue - green).max()))
    pixels = pixels if colour else pixels[..., :1]
    if bands[0].mode == "F":  # which may be bytes stretched to 16 bits
        narrow = (pixels / 257).clip(0, 255).astype(np.uint8)
        pixels = narrow if (narrow * np.float32(257) == pixels).all() else pixels
    digest = hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).hexdigest()
    return digest, colour, first if first.nbytes <= room else None


def inspect_images(entries: Sequence[ImageEntry]) -> list[Inspected]:
    """Decode every image once, and list all that are missing or damaged."""
    inspect = partial(_inspect, room=min(3 * SMALL_IMAGE**2, _KEPT_BYTES // max(1, len(entries))))
    found = list(track(decode_all(inspect, entries), "Checking images", len(entries)))
    # A draft of a JPEG is quick, but equals no copy that was saved in another format.
    whole = {frozenset(i.size) for i in found if isinstance(i, Inspected) and not i.is_draft}
    for row, image in enumerate(found):
        if isinstance(image, Inspected) and image.is_draft and frozenset(image.size) in whole:
            found[row] = _inspect(entries[row], draft=None)
    _require_none([result for result in found if isinstance(result, str)], len(entries))
    return [result for result in found if isinstance(result, Inspected)]


def _require_none(problems: list[str], total: int) -> None:
    if problems:
        raise TceemError(
            f"{len(problems)} of {total} images are missing or cannot be read. Repair or "
            f"remove them:{listed(problems, most=100)}"
        )


class ImageList:
    """The inputs of a `Labelled` that holds images."""

    noun = "images"

    def __init__(self, entries: Sequence[ImageEntry]) -> None:
        self.entries = list(entries)

    @cached_property
    def inspected(self) -> list[Inspected]:
        return inspect_images(self.entries)

    def place(self, row: int) -> str:
        return str(self.entries[row])

    def subset(self, rows: np.ndarray) -> ImageList:
        part = ImageList([self.entries[row] for row in rows])
        if "inspected" in vars(self):
            part.inspected = [self.inspected[row] for row in rows]
        return part

    def digests(self, shape: Format | None = None, as_given: bool = False) -> np.ndarray:
        """Of each image's decoded pixels, under any format."""
        return np.array([image.digest for image in self.inspected])

    def copies(self) -> np.ndarray:
        """A number for each image, which its copies share."""
        return numbered(self.digests())

    def new_format(self, side: int | None, colour: bool, rows: object = None) -> ImageFormat:
        """Photos become 224 px in colour. Small images keep their size, or 32 px if it varies."""
        sizes = {image.size for image in self.inspected}
        is_small = max(map(max, sizes)) <= SMALL_IMAGE
        width, height = sizes.pop() if len(sizes) == 1 else (32, 32)
        if side or not is_small:
            width = height = side or PHOTO_SIDE
        colour |= not is_small or max(width, height) > SMALL_IMAGE
        colour |= any(image.colour for image in self.inspected)
        return ImageFormat(3 if colour else 1, height, width, ranges={})

    def completed(self, shape: Format, domains: list[np.ndarray]) -> ImageFormat:
        """`shape`, ready to learn each of the `domains`, which are given as rows."""
        known, images = required(ImageFormat, shape), self.inspected
        coloured = [row for row, image in enumerate(images) if image.colour > _VISIBLE_COLOUR]
        if known.channels == 1 and coloured:
            raise TceemError(
                f"This model reads images in grey, and would lose the colour of "
                f"{self.place(coloured[0])}. Learn all domains into a new model, which keeps "
                "colour, or convert these images to grey."
            )
        deep = [[extent for row in rows if (extent := images[row].extent)] for rows in domains]
        result = replace(known, ranges=ranges_for(deep, known.ranges))
        self._require_in_range(result)
        return result

    def _require_in_range(self, shape: ImageFormat) -> None:
        problems = []
        for entry, image in zip(self.entries, self.inspected, strict=True):
            try:
                if image.extent:
                    value_range(image.extent, shape.ranges)
            except TceemError as error:
                problems.append(f"{entry} ({error})")
        _require_none(problems, len(self.entries))

    def read(self, shape: Format) -> Tensor | ImageFiles:
        shape = required(ImageFormat, shape)
        self._require_in_range(shape)
        # At another size, a JPEG would be decoded at a reduced scale.
        size = shape.width, shape.height
        pixels = [i.pixels for i in self.inspected if i.pixels is not None and i.size == size]
        return ImageFiles(self.entries, self.digests().tolist(), shape).loaded_if_small(
            pixels=pixels
        )
