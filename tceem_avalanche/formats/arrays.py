"""Inputs that a caller holds as an array or tensor."""

import hashlib
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from tceem_avalanche.data.samples import require_finite
from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.image_list import ImageList
from tceem_avalanche.formats.images.image_format import ImageFiles, ImageFormat
from tceem_avalanche.formats.input_format import ArrayFormat, Format
from tceem_avalanche.formats.names import numbered, quoted
from tceem_avalanche.formats.table_rows import TableRows
from tceem_avalanche.formats.tables.cells import Column
from tceem_avalanche.formats.tables.column_kinds import NUMBER, Kind
from tceem_avalanche.formats.tables.sheet import Columns
from tceem_avalanche.formats.tables.table_format import TableFormat


def as_tensor(inputs: ArrayLike | Tensor) -> Tensor:
    try:
        # A copy only of an array that torch cannot share, such as one that is read-only.
        array = (
            inputs if isinstance(inputs, Tensor) else np.require(inputs, requirements=["C", "W"])
        )
        return torch.as_tensor(array)
    except (TypeError, ValueError) as error:
        raise TceemError(
            f"The inputs are not an array of numbers ({error}). Give text columns in a DataFrame."
        ) from None


def as_columns(inputs: Tensor, shape: TableFormat | None = None) -> Columns:
    """An array (n, d) as a table with the columns 0, 1, 2..., which `shape` must be made for."""
    names = list(map(str, range(inputs.shape[-1]))) if inputs.ndim == 2 else []
    if shape and shape.all_names != list(map(str, range(len(shape.all_names)))):
        raise TceemError(
            f"This model matches columns by name: {quoted(shape.names)}. Give it a DataFrame."
        )
    if shape and shape.all_names != names:
        raise TceemError(
            f"This model takes an array (n, {len(shape.all_names)}), not {tuple(inputs.shape)}."
        )
    inputs = inputs.detach().cpu()
    values = (inputs if inputs.dtype == torch.float32 else inputs.double()).numpy()
    columns = {name: Column(values[:, i]) for i, name in enumerate(names)}
    return Columns("The array", columns, np.arange(len(inputs)))


@dataclass(frozen=True, eq=False)
class ArrayRows:
    """The inputs of a `Labelled` that holds an array. Rows of floats are a table."""

    noun: ClassVar[str] = "samples"
    tensor: Tensor
    #: The same as images, if it is an array of those. A model of tensors takes the `tensor`.
    images: ImageList | None = None

    @property
    def _is_table(self) -> bool:
        return self.tensor.ndim == 2 and self.tensor.is_floating_point()

    def _table(self, shape: TableFormat | None = None) -> TableRows:
        table = as_columns(self.tensor, shape)
        kinds = dict.fromkeys(table.by_name, Kind(NUMBER))
        return TableRows(table, kinds, table.lines)

    def place(self, row: int) -> str:
        return f"Sample {row}"

    def subset(self, rows: np.ndarray) -> ArrayRows:
        return replace(
            self, tensor=self.tensor[rows], images=self.images and self.images.subset(rows)
        )

    def digests(self, shape: Format | None = None, as_given: bool = False) -> np.ndarray:
        if self.images and isinstance(shape, ImageFormat):
            return self.images.digests()
        if isinstance(shape, TableFormat) and not as_given:
            return self._table(shape).digests(shape)
        is_cast = self.tensor.is_floating_point() and not as_given
        inputs = self.tensor.float() if is_cast else self.tensor
        rows = inputs.flatten(1).contiguous().view(torch.uint8).numpy()
        return np.array([hashlib.sha256(row.data).hexdigest() for row in rows])

    def copies(self) -> np.ndarray:
        return self._table().copies() if self._is_table else numbered(self.digests())

    def new_format(self, side: int | None, colour: bool, rows: np.ndarray) -> Format:
        if self.images:
            return self.images.new_format(side, colour)
        if side:
            raise TceemError("The size is that of images. Resize an array yourself.")
        if not self._is_table:
            return ArrayFormat(tuple(self.tensor.shape[1:]))
        return self._without_offsets(self._table().new_format(side, colour, rows))

    def own_format(self, known: TableFormat) -> TableFormat:
        return self._without_offsets(self._table(known).own_format(known))

    def _without_offsets(self, shape: TableFormat) -> TableFormat:
        """An offset gives no digits back to numbers that come in float32."""
        if self.tensor.dtype == torch.float64:
            return shape
        return replace(shape, columns=[{"name": name, "kind": NUMBER} for name in shape.names])

    def completed(self, known: Format, domains: list[np.ndarray]) -> Format:
        if self.images and isinstance(known, ImageFormat):
            return self.images.completed(known, domains)
        if isinstance(known, TableFormat):
            return self._table(known).completed(known, domains)
        return known

    def read(self, shape: Format) -> Tensor | ImageFiles:
        if self.images and isinstance(shape, ImageFormat):
            return self.images.read(shape)
        if isinstance(shape, TableFormat):
            return self._table(shape).read(shape)
        inputs = self.tensor.float() if self.tensor.is_floating_point() else self.tensor
        return require_finite(in_colour(inputs, shape.shape))


def in_colour(inputs: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Grey images with three channels, if `shape` has them. Other inputs as they are."""
    is_grey = len(shape) == 3 and shape[0] == 3 and inputs.shape[1:] == (1, *shape[1:])
    return inputs.expand(-1, *shape) if is_grey else inputs
