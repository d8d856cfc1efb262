"""Image files as tensors in [0, 1]."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from tceem_avalanche.data.image_statistics import image_statistics
from tceem_avalanche.data.samples import LazyInputs
from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.images.decoding import (
    BACKGROUND,
    IRIS_MARGIN,
    Bands,
    UnreadableError,
    decoded,
)
from tceem_avalanche.formats.images.depth import FULL_RANGES, Ranges, value_range
from tceem_avalanche.formats.images.entry import Content, ImageEntry, Iris

PHOTO_SIDE = 224
SMALL_IMAGE = 64
_THREADS_FROM_BYTES, _THREADS_FROM_PIXELS = 8192, 2**15
_FILTER = Image.Resampling.BILINEAR
_LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)


@dataclass(frozen=True)
class ImageFormat:
    """The shape to which every image is brought, and how values in [0, 1] are then normalised."""

    channels: int
    height: int
    width: int
    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    #: Black and white for images of more than 8 bits.
    ranges: Ranges = field(default_factory=lambda: FULL_RANGES)
    #: As in a `TableFormat`.
    label_type: str = field(default="", repr=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.channels, self.height, self.width

    @property
    def preprocessing(self) -> dict[str, Any]:
        return self._scaling | ({"label_type": self.label_type} if self.label_type else {})

    @property
    def _scaling(self) -> dict[str, Any]:
        return {"mean": self.mean, "std": self.std, "ranges": self.ranges}

    @property
    def draft(self) -> int:
        """The side down to which a JPEG may be decoded at a reduced scale."""
        return 2 * max(self.width, self.height)

    @property
    def described(self) -> dict[str, Any]:
        """What `decode` does, for a program without this package."""
        return {
            "kind": "image",
            "jpeg_draft": [self.draft, self.draft],
            "exif_transpose": True,
            "iris_margin": IRIS_MARGIN,
            "background": BACKGROUND,
            "mode": "L" if self.channels == 1 else "RGB",
            "resize": [self.width, self.height],
            "filter": _FILTER.name,
            "scale": 255,
            **self._scaling,
        }

    def read(self, entry: ImageEntry) -> Tensor:
        return self.decode(entry.source, entry.iris)

    def decode(self, source: Path | Content, iris: Iris | None = None) -> Tensor:
        """One image as a tensor of this shape. Raises `UnreadableError`."""
        image = decoded(source, self._narrowed, iris, self.draft)
        black, white = 0.0, 255.0
        if image.extent:
            try:
                black, white = value_range(image.extent, self.ranges)
            except TceemError as error:
                raise UnreadableError(str(error)) from None
        if image.white_is_zero:
            black, white = white, black
        bands = map(_joined, zip(*image.strips, strict=True))
        resized = [band.resize((self.width, self.height), _FILTER) for band in bands]
        # NumPy, not torch: this runs in many threads, each of which would start torch's own.
        return self._scaled(np.dstack([np.asarray(band) for band in resized]), black, white)

    def stacked(self, images: Sequence[np.ndarray]) -> Tensor:
        """Arrays of bytes, (height, width) or (height, width, 3), as `decode` would give them."""
        batch = torch.empty(len(images), *self.shape)
        for row, pixels in zip(batch, images, strict=True):
            if pixels.ndim == 3 and self.channels == 1:
                pixels = np.asarray(Image.fromarray(pixels).convert("L"))
            row.copy_(self._scaled(np.atleast_3d(pixels), 0, 255))
        return batch

    def _scaled(self, values: np.ndarray, black: float, white: float) -> Tensor:
        if values.shape[2] > self.channels:
            values = values @ _LUMA[:, None]
        values = np.broadcast_to(values.transpose(2, 0, 1), self.shape)
        scaled = np.subtract(values, black, dtype=np.float32, order="C")
        scaled /= np.float32(white - black)
        scaled.clip(0, 1, out=scaled)
        if (self.mean, self.std) != (0, 1):
            scaled -= np.reshape(self.mean, (-1, 1, 1))
            scaled /= np.reshape(self.std, (-1, 1, 1))
        return torch.from_numpy(scaled)

    def _narrowed(self, bands: Bands) -> Bands:
        """Pillow too resizes the width first, so the strips give exactly what the whole would."""
        if self.channels == 1 and bands[0].mode == "RGB":
            bands = [bands[0].convert("L")]
        return [band.resize((self.width, band.height), _FILTER) for band in bands]


def _joined(strips: Sequence[Image.Image]) -> Image.Image:
    return (
        strips[0] if len(strips) == 1 else Image.fromarray(np.vstack(list(map(np.array, strips))))
    )


def decode_all[T](
    decode: Callable[[ImageEntry], T], entries: Sequence[ImageEntry], pixels: int = 0
) -> Iterator[T]:
    """`decode` of each entry in order.

    Threads help only where the work outweighs Python: for large files, or results of many `pixels`.
    """
    sizes = [entry.path.stat().st_size for entry in entries[:8] if os.path.isfile(entry.path)]
    if max(sizes, default=0) < _THREADS_FROM_BYTES and pixels < _THREADS_FROM_PIXELS:
        yield from map(decode, entries)
        return
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for start in range(0, len(entries), 256):
            yield from pool.map(decode, entries[start : start + 256])


def one_ahead[B, T](read: Callable[[B], T], batches: Sequence[B]) -> Iterator[T]:
    """`read` of each batch. The next is decoded while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        started = (pool.submit(read, batch) for batch in batches)
        for current, _ in pairwise(chain(started, [None])):
            yield current.result()  # type: ignore[union-attr]


class ImageFiles(LazyInputs):
    """Images that are decoded when they are asked for."""

    def __init__(self, entries: list[ImageEntry], digests: list[str], shape: ImageFormat) -> None:
        self.entries, self.digests, self.shape = entries, digests, shape
        self._statistics = np.full((len(entries), 3), np.nan, np.float32)

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Tensor:
        return self._read(self.entries[index])

    def read(self, rows: list[int]) -> Tensor:
        """These images as one batch."""
        entries, pixels = [self.entries[row] for row in rows], self.shape.height * self.shape.width
        batch = torch.stack(list(decode_all(self._read, entries, pixels)))
        if np.isnan(self._statistics[rows]).any():  # now they cost far less than decoding again
            self._statistics[rows] = image_statistics(batch).numpy()
        return batch

    def known_statistics(self, rows: Tensor) -> Tensor | None:
        known = self._statistics[rows.numpy()]
        return None if np.isnan(known).any() else torch.from_numpy(known)

    def read_all(self, batches: list[list[int]]) -> Iterator[Tensor]:
        return one_ahead(self.read, batches)

    def _read(self, entry: ImageEntry) -> Tensor:
        try:
            return self.shape.read(entry)
        except UnreadableError as error:
            raise TceemError(f"Cannot read {entry} ({error}). Leave it out.") from None

    @property
    def fingerprint(self) -> str:
        return f"{self.shape} {' '.join(self.digests)}"

    @cached_property
    def digest(self) -> str:
        """From the files' bytes: the `fingerprint` sees a large JPEG at a reduced scale only."""
        if any(entry.content is not None for entry in self.entries):
            return self.fingerprint
        parts = [(hashlib.sha256(r.path.read_bytes()).digest(), r.iris) for r in self.entries]
        return repr((self.shape, parts))

    def subset(self, rows: list[int]) -> ImageFiles:
        entries, digests = [self.entries[r] for r in rows], [self.digests[r] for r in rows]
        return ImageFiles(entries, digests, self.shape)

    def loaded_if_small(
        self, most_bytes: int = 2**28, pixels: Sequence[np.ndarray] = ()
    ) -> ImageFiles | Tensor:
        """Small images as one tensor, up to `most_bytes`; else these files.

        `pixels` are the images' bytes at the format's size, if they are all at hand.
        """
        shape = self.shape
        size = 4 * len(self) * shape.channels * shape.height * shape.width
        if max(shape.height, shape.width) > SMALL_IMAGE or size > most_bytes:
            return self
        if len(pixels) == len(self):
            return shape.stacked(pixels)
        return torch.stack(list(decode_all(self._read, self.entries)))
