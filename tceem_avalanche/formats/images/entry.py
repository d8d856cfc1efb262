"""One image of a user's data, as a file or in memory."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

#: The iris's x, y and radius in pixels.
Iris = tuple[float, float, float]
#: An image in memory: a file's bytes, a PIL image, or an array of uint8, (H, W) or (H, W, C).
type Content = bytes | Image.Image | np.ndarray
_CHANNELS = 1, 3, 4


@dataclass(frozen=True)
class ImageEntry:
    #: For an image in memory, only what messages call it.
    path: Path
    label: str = ""
    domain: str = ""
    split: str = ""
    subject: str = ""
    attack_type: str = ""
    iris: Iris | None = None
    #: The manifest's file and row, for messages.
    row: str = ""
    content: Content | None = field(default=None, compare=False, repr=False)

    @property
    def source(self) -> Path | Content:
        return self.path if self.content is None else self.content

    def __str__(self) -> str:
        return f"{self.row}: {self.path}" if self.row else str(self.path)


def is_content(value: object) -> bool:
    """Whether `value` is one image in memory."""
    if not isinstance(value, np.ndarray):
        return isinstance(value, bytes | Image.Image)
    is_shaped = value.ndim == 2 or (value.ndim == 3 and value.shape[2] in _CHANNELS)
    return value.dtype == np.uint8 and is_shaped


def given_images(inputs: object) -> list[ImageEntry]:
    """The entries of a sequence of paths, open files or images in memory; else nothing."""
    if not isinstance(inputs, Sequence | np.ndarray) and not hasattr(inputs, "iloc"):
        return []
    entries = []
    for number, item in enumerate(inputs if np.iterable(inputs) else ()):
        item = item.read() if hasattr(item, "read") else item
        if isinstance(item, str | os.PathLike):
            entries.append(ImageEntry(Path(item)))
        elif is_content(item):
            entries.append(ImageEntry(Path(f"image {number}"), content=item))
        else:
            return []
    return entries
