"""Rows under a header, as they were read, and the same as columns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.names import clean_name
from tceem_avalanche.formats.tables.cells import Column

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, eq=False)
class Columns:
    """A whole table."""

    name: str
    by_name: dict[str, Column]
    #: The number by which the user finds each row.
    lines: np.ndarray
    #: By header: why a column cannot be read. That matters only if it is needed.
    faults: dict[str, str] = field(default_factory=dict)

    def place(self, row: int) -> str:
        return f"{self.name}, row {self.lines[row]}"

    def require_readable(self, headers: Iterable[str]) -> None:
        for header in headers:
            if header in self.faults:
                raise TceemError(self.faults[header])


@dataclass(frozen=True, eq=False)
class Sheet:
    """A table or a manifest, from a file or a DataFrame."""

    name: str
    frame: DataFrame
    #: The number by which the user finds each row.
    lines: np.ndarray
    #: What the paths in it are relative to.
    folder: Path = Path()
    #: Whether it was a CSV file or a workbook, whose columns declare no types.
    is_text: bool = False
    #: The decimal mark that it shows.
    mark: str | None = None
    #: Why it is no table, though it may do as a manifest.
    fault: str = ""
    #: The first columns, which were its named index.
    index: tuple[str, ...] = ()

    @property
    def headers(self) -> list[str]:
        names = (clean_name(str(header)) for header in self.frame.columns)
        return [name or f"Unnamed: {position}" for position, name in enumerate(names)]

    def columns(self) -> Columns:
        """All but those that have neither a header nor a value."""
        table = Columns(self.name, {}, self.lines)
        for header, (given, series) in zip(self.headers, self.frame.items(), strict=True):
            try:
                column = Column.of(series, self.mark)
            except TypeError, NotImplementedError:
                column = Column(np.full(len(series), np.nan))
                table.faults[header] = (
                    f"In {self.name}, the cells of {header!r} hold several values. Give each a "
                    "column, or name it with --ignore."
                )
            if header in table.by_name:
                table.faults[header] = (
                    f"{self.name} has two columns named {header!r}. Rename or remove one."
                )
            if clean_name(str(given)) or not column.is_empty():
                table.by_name[header] = column
        return table

    def table(self) -> Columns:
        """The `columns`, if the rows can be read as a table."""
        if self.fault:
            raise TceemError(self.fault)
        if not len(self.lines):
            raise TceemError(f"{self.name} has no rows below its header. Add some.")
        return self.columns()
