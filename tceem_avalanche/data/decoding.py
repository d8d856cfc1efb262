"""Opening an image file: upright, cropped, and with all the depth that it has."""

import io
import os
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageSequence
from PIL.ExifTags import Base as Tag

from tceem_avalanche.data.depth import Extent
from tceem_avalanche.data.records import RAW_ENDINGS, Iris
from tceem_avalanche.errors import TceemError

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


class UnreadableError(TceemError):
    """Why an image cannot be read. The caller adds which image it is."""


class Decoded(NamedTuple):
    #: One image of 8 bits a channel; or, with an `extent`, one float image for each channel.
    bands: list[Image.Image]
    #: Width and height in the file, which a draft has not kept.
    size: tuple[int, int]
    extent: Extent | None = None
    white_is_zero: bool = False


def holds_image(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with _open(path):
            return True
    except Exception:
        return False


def decoded(source: Any, iris: Iris | None = None, draft: int | None = None) -> Decoded:
    """`source` is a path, bytes or a PIL image. A JPEG may shrink to `draft` pixels a side."""
    try:
        if isinstance(source, Image.Image):
            return _decoded(source, source.size, iris)
        with _open(source) as image:
            if (pages := _pages(image)) > 1:
                raise ValueError(
                    f"it holds {pages} pages or frames; save each as a file of its own"
                )
            size = image.size
            if draft and iris is None:
                image.draft(None, (draft, draft))
            return _decoded(image, size, iris, _low_bytes(image, source))
    except Image.UnidentifiedImageError:
        raise UnreadableError("not in a known image format; convert it to PNG or JPEG") from None
    except Exception as error:  # Pillow raises errors of any type on a damaged file
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise UnreadableError(reason) from None


def _open(source: Any) -> Any:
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


def _low_bytes(image: Any, source: Any) -> np.ndarray | None:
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
        return np.asarray(again)


def _decoded(
    image: Image.Image, size: tuple[int, int], iris: Iris | None, low: np.ndarray | None = None
) -> Decoded:
    image.load()
    turn = _TURNS.get(image.getexif().get(Tag.Orientation, 1))

    def placed(band: Image.Image) -> Image.Image:
        return _cropped(band if turn is None else band.transpose(turn), iris)

    tags = getattr(image, "tag_v2", {})
    if (values := _deep_values(image, tags, low)) is None:
        band = placed(image)
        if band.has_transparency_data:
            white = Image.new("RGBA", band.size, BACKGROUND)
            band = Image.alpha_composite(white, band.convert("RGBA"))
        return Decoded([band if band.mode in ("L", "RGB") else band.convert("RGB")], size)
    if not np.isfinite(values).all():
        raise ValueError("it has pixels that are NaN or infinite; replace them")
    extent = Extent("float" if image.mode == "F" else "integer", *_extremes(values, image))
    channels = np.atleast_3d(values).astype(np.float32).transpose(2, 0, 1)
    bands = [placed(Image.fromarray(channel)) for channel in channels]
    is_inverted = tags.get(Tag.PhotometricInterpretation) == 0 and image.mode != "L"
    return Decoded(bands, size, extent, is_inverted)


def _deep_values(image: Image.Image, tags: Any, low: np.ndarray | None) -> np.ndarray | None:
    """The file's own numbers, unless they are plain bytes."""
    if low is not None and (image.mode != "RGBA" or image.getchannel("A").getextrema()[0] == 255):
        return (np.asarray(image).astype(np.uint16) * 256 + low)[..., :3]
    is_signed = tags.get(Tag.SampleFormat) == (2,)
    if image.mode == "L" and is_signed:
        return np.asarray(image).view(np.int8)
    if image.mode == "I" and tags and not is_signed:
        return np.asarray(image).view(np.uint32)
    return np.asarray(image) if image.mode[0] in "IF" else None


def _extremes(values: np.ndarray, image: Image.Image) -> tuple[float, float]:
    """The whole 16 bits where they are certain: a PGM states them, or bytes were stretched."""
    low, high = float(values.min()), float(values.max())
    is_stretched = high > 0 and values.dtype.str[1:] == "u2" and not (values % 257).any()
    return (0, 65535) if is_stretched or (image.format, image.mode) == ("PPM", "I") else (low, high)


def _cropped(image: Image.Image, iris: Iris | None) -> Image.Image:
    if iris is None:
        return image
    x, y, radius = iris
    if not (0 <= x < image.width and 0 <= y < image.height):
        raise ValueError(f"the iris centre ({x:g}, {y:g}) lies outside the image")
    reach = radius + IRIS_MARGIN
    return image.crop((round(x - reach), round(y - reach), round(x + reach), round(y + reach)))
