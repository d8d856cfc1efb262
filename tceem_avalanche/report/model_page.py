"""A page about one model, as a single HTML file with its figures and thumbnails inside."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader
from PIL import Image

from tceem_avalanche.report.formats import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_THUMBNAIL_SIDE = 160


class Thumbnail(NamedTuple):
    """An image, with the lines that stand under it."""

    image: Image.Image
    lines: list[str]


@dataclass
class Section:
    """A table, with a figure beside it. Thumbnails take the place of its rows."""

    table: Table
    #: A function that draws the figure, and its caption.
    figure: Callable[[], Figure] | None = None
    caption: str = ""
    thumbnails: Sequence[Thumbnail] = ()


def model_page(title: str, sections: Sequence[Section], lead: str = "") -> str:
    """The HTML of a page with this `title`, a `lead` sentence under it, and these `sections`."""
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
    environment.filters |= {"svg": _svg, "png": _png}
    template = environment.get_template("model_page.html.jinja")
    return template.render(heading=title, lead=lead, sections=sections)


def small_image(pixels: np.ndarray) -> Image.Image:
    """One input, (height, width) or (channels, height, width), as an image of thumbnail size.

    Values outside [0, 1], such as bytes or normalised ones, are stretched to fill that range.
    """
    values = pixels.astype(np.float32)
    if values.min() < 0 or values.max() > 1:
        values = (values - values.min()) / (np.ptp(values) or 1)
    values = values.reshape(-1, *values.shape[-2:]).transpose(1, 2, 0).squeeze()
    image = Image.fromarray((255 * values).round().astype(np.uint8))
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    return image


def _svg(draw: Callable[[], Figure]) -> str:
    import matplotlib

    from tceem_avalanche.report.canvas import style

    # The browser sets the text, and has fonts for scripts that matplotlib lacks.
    with style(), matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        draw().savefig(file := io.BytesIO(), format="svg")
    return base64.b64encode(file.getvalue()).decode()


def _png(image: Image.Image) -> str:
    image.save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()
