"""Opening an image file: upright, cropped, and with all the depth that it has."""

import io
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageSequence
from PIL.ExifTags import Base as Tag

from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.images.depth import Extent
from tceem_avalanche.formats.images.entry import Content, Iris
from tceem_avalanche.formats.names import RAW_ENDINGS

IRIS_MARGIN = 5
#: What shows through transparent pixels.
BACKGROUND = "white"
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
#: What undoes each EXIF orientation.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = 5, 6, 7, 8
_STRIP_PIXELS = 2**20
#: Threads take turns at images of more pixels than this.
_HUGE, _TURN = 2**25, threading.Lock()


class UnreadableError(TceemError):
    """Why an image cannot be read. The caller adds which image it is."""


#: A part of an image: one image of 8 bits a channel, or a float image for each deeper channel.
Bands = list[Image.Image]
Box = tuple[int, int, int, int]


class Decoded(NamedTuple):
    #: What the caller has made of each strip, from top to bottom.
    strips: list[Any]
    #: Width and height: upright and cropped, or for a draft those in the file.
    size: tuple[int, int]
    is_draft: bool = False
    #: Only for an image of more than 8 bits.
    extent: Extent | None = None
    white_is_zero: bool = False


def holds_image(path: Path) -> bool:
    if not os.path.isfile(path):
        return False
    try:
        with _open(path):
            return True
    except Exception:
        return False


def decoded(
    source: Path | Content,
    each: Callable[[Bands], Any],
    iris: Iris | None = None,
    draft: int | None = None,
) -> Decoded:
    """A JPEG may shrink to `draft` pixels a side.

    `each` gets the image in strips, so that a large one is in memory only once.
    """
    try:
        if isinstance(source, np.ndarray):
            source = Image.fromarray(source[..., 0] if source.shape[2:] == (1,) else source)
        if isinstance(source, Image.Image):
            return _decoded(source, each, iris)
        with _open(source) as image:
            if (pages := _pages(image)) > 1:
                raise ValueError(
                    f"it holds {pages} pages or frames; save each as a file of its own"
                )
            size = image.size
            if draft and iris is None:
                image.draft(None, (draft, draft))
            is_draft = image.size != size
            with _alone() if image.width * image.height > _HUGE else nullcontext():
                found = _decoded(image, each, iris, _low_bytes(image, source))
            return found._replace(size=size, is_draft=True) if is_draft else found
    except Image.UnidentifiedImageError:
        raise UnreadableError("not in a known image format; convert it to PNG or JPEG") from None
    except Exception as error:  # Pillow raises errors of any type on a damaged file
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise UnreadableError(reason) from None


@contextmanager
def _alone() -> Iterator[None]:
    """For a huge image. Of Pillow's usual 16 MB blocks, each thread's allocator would keep all."""
    with _TURN:
        Image.core.set_block_size(2**26)
        yield


def _open(source: Path | bytes) -> Any:
    if isinstance(source, bytes):
        return Image.open(io.BytesIO(source), formats=_FORMATS)
    if re.search(rf"(?i)\.({RAW_ENDINGS})$", os.fspath(source)):  # Pillow would take its preview
        raise Image.UnidentifiedImageError
    return Image.open(source, formats=_FORMATS)


def _pages(image: Any) -> int:
    """Previews do not count: a phone's JPEG (MPO) has them, and a TIFF marks them."""
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return 1
    if image.format != "TIFF":
        return image.n_frames
    kinds = [page.getexif().get(Tag.NewSubfileType, 0) for page in ImageSequence.Iterator(image)]
    full = [number for number, kind in enumerate(kinds) if not kind & 0b101] or [0]
    image.seek(full[0])
    return len(full)


def _low_bytes(image: Any, source: Path | bytes) -> Image.Image | None:
    """Pillow keeps only the high bytes of 16-bit colour. The other byte order gives the low."""
    layouts = [tile.args[0] if isinstance(tile.args, tuple) else tile.args for tile in image.tile]
    if not (layouts and (found := re.fullmatch(r"(RGB[AX]?;16)([BLN])", str(layouts[0])))):
        return None
    is_big = found[2] == "B" or (found[2], sys.byteorder) == ("N", "big")
    other = found[1] + ("L" if is_big else "B")
    with _open(source) as again:
        again.seek(image.tell())
        again.tile = [
            tile._replace(args=(other, *tile.args[1:]) if isinstance(tile.args, tuple) else other)
            for tile in again.tile
        ]
        again.load()
        return again


def _decoded(
    image: Image.Image,
    each: Callable[[Bands], Any],
    iris: Iris | None,
    low: Image.Image | None = None,
) -> Decoded:
    image.load()
    orientation, tags = image.getexif().get(Tag.Orientation), getattr(image, "tag_v2", {})
    if low and image.mode == "RGBA" and image.getchannel("A").getextrema()[0] != 255:
        low = None
    left, top, right, bottom = _box(image.size[:: -1 if orientation in _SIDEWAYS else 1], iris)
    size, strips, extremes, is_stretched = (right - left, bottom - top), [], [], True
    rows = max(1, _STRIP_PIXELS // size[0])
    for start in range(top, bottom, rows):
        box = left, start, right, min(bottom, start + rows)
        strip = _upright(image, orientation, box)
        if (values := _deep_values(strip, tags, low and _upright(low, orientation, box))) is None:
            strips.append(each([_opaque(strip)]))
            continue
        extremes += [float(values.min()), float(values.max())]
        is_stretched = is_stretched and values.dtype.str[1:] == "u2" and not (values % 257).any()
        channels = np.atleast_3d(values).astype(np.float32).transpose(2, 0, 1)
        if not np.isfinite(extremes[-2:]).all():
            raise ValueError("it has pixels that are NaN or infinite; replace them")
        strips.append(each(list(map(Image.fromarray, channels))))
    if not extremes:
        return Decoded(strips, size)
    # The whole 16 bits are certain where bytes were stretched to them, or a PGM states them.
    if (is_stretched and any(extremes)) or (image.format, image.mode) == ("PPM", "I"):
        extremes = [0, 65535]
    extent = Extent("float" if image.mode == "F" else "integer", min(extremes), max(extremes))
    is_inverted = tags.get(Tag.PhotometricInterpretation) == 0 and image.mode != "L"
    return Decoded(strips, size, False, extent, is_inverted)


def _box(size: tuple[int, ...], iris: Iris | None) -> Box:
    width, height = size
    if iris is None:
        return 0, 0, width, height
    x, y, radius = iris
    if not (0 <= x < width and 0 <= y < height and radius <= max(size)):
        raise ValueError(f"the iris at ({x:g}, {y:g}), radius {radius:g}, lies outside the image")
    reach = radius + IRIS_MARGIN
    return round(x - reach), round(y - reach), round(x + reach), round(y + reach)


def _upright(image: Image.Image, orientation: Any, box: Box) -> Image.Image:
    """The part of `image` that lies in `box` once its EXIF orientation is undone."""
    left, top, right, bottom = (box[1], box[0], box[3], box[2]) if orientation in _SIDEWAYS else box
    if orientation in (2, 3, 7, 8):
        left, right = image.width - right, image.width - left
    if orientation in (3, 4, 6, 7):
        top, bottom = image.height - bottom, image.height - top
    if (left, top, right, bottom) != (0, 0, *image.size):
        image = image.crop((left, top, right, bottom))
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def _opaque(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(
            Image.new("RGBA", image.size, BACKGROUND), image.convert("RGBA")
        )
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _deep_values(image: Image.Image, tags: Any, low: Image.Image | None) -> np.ndarray | None:
    """The file's own numbers, unless they are plain bytes."""
    if low is not None:
        return (np.asarray(image).astype(np.uint16) * 256 + np.asarray(low))[..., :3]
    is_signed = tags.get(Tag.SampleFormat) == (2,)
    if image.mode == "L" and is_signed:
        return np.asarray(image).view(np.int8)
    if image.mode == "I" and tags and not is_signed:
        return np.asarray(image).view(np.uint32)
    return np.asarray(image) if image.mode[0] in "IF" else None
