"""Decoding image files into tensors in [0, 1]."""

import hashlib
import io
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing import current_process
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.utils.data import Dataset

from tceem_avalanche.data.records import Iris, Record
from tceem_avalanche.errors import TceemError, listed
from tceem_avalanche.progress import track

T = TypeVar("T")

PHOTO_SIDE = 224
SMALL_IMAGE = 64
IRIS_MARGIN = 5
#: What Pillow raises for a missing, damaged or oversized file.
UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)
_THREADS_FROM_BYTES = 8192
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
_DEEP_MODES = {"I": 65535, "I;16": 65535, "I;16B": 65535, "I;16L": 65535, "F": 1}


class Inspected(NamedTuple):
    digest: str
    size: tuple[int, int]
    is_grey: bool


@dataclass(frozen=True)
class ImageFormat:
    """The shape to which every image is brought, and how values in [0, 1] are then normalised."""

    channels: int
    height: int
    width: int
    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0

    @classmethod
    def suiting(cls, images: Sequence[Inspected], side: int | None = None) -> "ImageFormat":
        """Photos become 224 px in colour. Small images keep their size, or 32 px if it varies."""
        sizes = {image.size for image in images}
        is_small = max(map(max, sizes)) <= SMALL_IMAGE
        width, height = sizes.pop() if len(sizes) == 1 else (32, 32)
        if side or not is_small:
            width = height = side or PHOTO_SIDE
        is_grey = max(width, height) <= SMALL_IMAGE and all(image.is_grey for image in images)
        return cls(1 if is_grey else 3, height, width)

    def read(self, record: Record) -> Tensor:
        return self.decode(record.path, record.iris)

    def decode(self, source: Any, iris: Iris | None = None) -> Tensor:
        """`source` is a path, bytes or a PIL image."""
        if isinstance(source, Image.Image):
            return self._tensor(_upright(source.copy(), iris))
        file = io.BytesIO(source) if isinstance(source, bytes) else source
        with Image.open(file, formats=_FORMATS) as opened:
            if iris is None:  # lets JPEG decode at a fraction of its size
                opened.draft(None, (2 * max(self.width, self.height),) * 2)
            return self._tensor(_upright(opened, iris))

    def _tensor(self, image: Image.Image) -> Tensor:
        full_scale = _DEEP_MODES.get(image.mode, 255)
        if image.mode in _DEEP_MODES:
            image = Image.fromarray(np.asarray(image, dtype=np.float32))
        else:
            if image.has_transparency_data:
                white = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(white, image.convert("RGBA"))
            image = image.convert("L" if self.channels == 1 else "RGB")
        image = image.resize((self.width, self.height), Image.Resampling.BILINEAR)
        # NumPy, not torch: this runs in many threads, each of which would start torch's own.
        values = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
        values = np.broadcast_to(values, (self.channels, self.height, self.width))
        scaled = np.divide(values, full_scale, dtype=np.float32, order="C")
        scaled.clip(0, 1, out=scaled)
        if (self.mean, self.std) != (0, 1):
            scaled -= np.reshape(self.mean, (-1, 1, 1))
            scaled /= np.reshape(self.std, (-1, 1, 1))
        return torch.from_numpy(scaled)


def _upright(image: Image.Image, iris: Iris | None) -> Image.Image:
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    if iris is None:
        return image
    x, y, radius = iris
    if not (0 <= x < image.width and 0 <= y < image.height):
        raise ValueError(f"the iris centre ({x:g}, {y:g}) lies outside the image")
    reach = radius + IRIS_MARGIN
    return image.crop((round(x - reach), round(y - reach), round(x + reach), round(y + reach)))


def why_unreadable(error: BaseException) -> str:
    if isinstance(error, Image.UnidentifiedImageError):
        return "not an image in a known format"
    return getattr(error, "strerror", None) or str(error)


def _inspect(record: Record) -> Inspected | str:
    try:
        content = record.path.read_bytes()
        with Image.open(io.BytesIO(content), formats=_FORMATS) as opened:
            if record.iris is None:
                opened.draft(None, (2 * SMALL_IMAGE,) * 2)
            image = _upright(opened, record.iris)
            is_grey = max(image.size) <= SMALL_IMAGE and _is_grey(image)
    except UNREADABLE as error:
        return f"{record} ({why_unreadable(error)})"
    digest = hashlib.sha256(content + repr(record.iris).encode()).hexdigest()
    return Inspected(digest, image.size, is_grey)


def _is_grey(image: Image.Image) -> bool:
    if image.mode == "L":
        return True
    colours = np.asarray(image.convert("RGB"))
    return bool((colours == colours[..., :1]).all())


def decode_all(decode: Callable[[Record], T], records: Sequence[Record]) -> Iterator[T]:
    """`decode` of each record in order. Threads help only where decoding outweighs Python."""
    sizes = [record.path.stat().st_size for record in records[:8] if os.path.isfile(record.path)]
    if max(sizes, default=0) < _THREADS_FROM_BYTES:
        yield from map(decode, records)
        return
    with ThreadPoolExecutor(loader_workers() + 1) as pool:
        for start in range(0, len(records), 256):
            yield from pool.map(decode, records[start : start + 256])


def inspect_images(records: Sequence[Record]) -> list[Inspected]:
    """Decode every image once, and list all that are missing or damaged."""
    found = list(track(decode_all(_inspect, records), "Checking images", len(records)))
    if problems := [result for result in found if isinstance(result, str)]:
        raise TceemError(
            f"{len(problems)} of {len(records)} images are missing or cannot be read. Repair or "
            f"remove them:{listed(problems, most=100)}"
        )
    return [result for result in found if isinstance(result, Inspected)]


def loader_workers() -> int:
    """Processes that decode while the main one computes."""
    return min(4, max(1, (os.cpu_count() or 1) // 2))


class ImageFiles(Dataset[Tensor]):
    """Images that are decoded when they are asked for."""

    def __init__(self, records: list[Record], digests: list[str], shape: ImageFormat) -> None:
        self.records, self.digests, self.shape = records, digests, shape

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> Tensor:
        return self.shape.read(self.records[index])

    def read(self, rows: list[int]) -> Tensor:
        return torch.stack(list(decode_all(self.shape.read, [self.records[row] for row in rows])))

    def read_all(self, batches: list[list[int]]) -> Iterator[Tensor]:
        return map(self.read, batches)

    @property
    def workers(self) -> int:
        # A worker of a process pool or a cluster may not start processes of its own.
        return 0 if current_process().name != "MainProcess" else loader_workers()

    @property
    def fingerprint(self) -> str:
        return f"{self.shape} {' '.join(self.digests)}"

    def subset(self, rows: list[int]) -> "ImageFiles":
        records, digests = [self.records[r] for r in rows], [self.digests[r] for r in rows]
        return ImageFiles(records, digests, self.shape)

    def loaded_if_small(self, most_bytes: int = 2**28) -> "ImageFiles | Tensor":
        """Small images as one tensor, up to `most_bytes`; else these files."""
        shape = self.shape
        size = 4 * len(self) * shape.channels * shape.height * shape.width
        if max(shape.height, shape.width) > SMALL_IMAGE or size > most_bytes:
            return self
        return torch.stack([shape.read(record) for record in self.records])
