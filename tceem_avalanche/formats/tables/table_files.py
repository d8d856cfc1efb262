"""Reading a table's columns from a CSV file, a Parquet file or a DataFrame."""

import io
import re
import warnings
from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.records import clean_name
from tceem_avalanche.formats.roles import HEADERS, names_identifier, plain
from tceem_avalanche.formats.sheets import Sheet, find_header
from tceem_avalanche.formats.tables.cells import BLANKS, Column, decimal_mark, is_ambiguous

MAX_BYTES = 2**32
_SAMPLED_CELLS = 20_000
_ROLE = re.compile("|".join(pattern for patterns in HEADERS.values() for pattern in patterns))


@dataclass(frozen=True, eq=False)
class Columns:
    """A whole table."""

    name: str
    by_name: dict[str, Column]
    #: The number by which the user finds each row.
    lines: np.ndarray

    def place(self, row: int) -> str:
        return f"{self.name}, row {self.lines[row]}"


def is_frame(value: object) -> bool:
    """Whether `value` is a pandas DataFrame, told without importing pandas."""
    return hasattr(value, "iloc") and hasattr(value, "columns")


def is_parquet(file: Path) -> bool:
    return file.suffix.lower() in (".parquet", ".parq", ".pq")


def read_columns(source: Any, is_header: Callable[[list[str]], bool]) -> Columns:
    """`source` is a path or a DataFrame. In a CSV file, `is_header` finds the header."""
    if is_frame(source):
        return _columns("The DataFrame", source, np.arange(len(source)))
    if not source.is_file():
        raise TceemError(f"There is no table at {source}. Give a CSV or Parquet file.")
    if source.stat().st_size > MAX_BYTES:
        raise TceemError(f"{source} is larger than the limit for a table, 4 GiB. Split it.")
    if not is_parquet(source):
        sheet = find_header(source, is_header) or find_header(source, lambda c: all(c[1:] or [""]))
        if sheet is None:
            raise TceemError(f"Found no header in {source}. Name the columns in its first row.")
        return _csv(sheet)
    import pandas as pd

    try:
        frame = pd.read_parquet(source)
    except (ValueError, OSError) as error:
        raise TceemError(f"Cannot read {source} as Parquet ({error}). Save it again.") from None
    return _columns(source.name, frame, np.arange(len(frame)) + 1)


def _columns(name: str, frame: Any, lines: np.ndarray, mark: str | None = None) -> Columns:
    if not len(frame):
        raise TceemError(f"{name} has no rows below its header. Add some.")
    by_name = {}
    # A named index is a column, unless it only repeats one.
    if levels := [n for n in frame.index.names if n is not None and n not in frame.columns]:
        frame = frame.reset_index(levels)
    for position, (header, series) in enumerate(frame.items()):
        try:
            column = Column.of(series, mark)
        except TypeError, NotImplementedError:
            raise TceemError(
                f"In {name}, the cells of {header!r} hold several values. Give each a column."
            ) from None
        if (header := clean_name(str(header))) or any(column.texts()):
            by_name[header or f"Unnamed: {position}"] = column
    counts = Counter(clean_name(str(header)) for header in frame.columns)
    if twice := [header for header, count in counts.items() if header and count > 1]:
        raise TceemError(f"{name} has two columns named {twice[0]!r}. Rename or remove one.")
    return Columns(name, by_name, lines)


def _csv(sheet: Sheet) -> Columns:
    import pandas as pd

    width, mark, lines = len(sheet.header), _mark(sheet), array("q")
    named = [
        i for i, h in enumerate(sheet.header) if _ROLE.fullmatch(plain(h)) or names_identifier(h)
    ]
    blanks = [*BLANKS, "NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null", "?"]
    try:
        with warnings.catch_warnings(action="ignore"):  # of columns with both numbers and text
            frame = pd.read_csv(
                _Joined(_rows(sheet, lines, keep_blank=not named)),
                sep=sheet.separator,
                names=range(width),
                usecols=range(width),
                index_col=False,
                skipinitialspace=True,
                decimal=mark or ".",
                dtype=dict.fromkeys(named, "category"),
                keep_default_na=False,
                na_values={i: blanks for i in range(width) if i not in named},
            )
    except pd.errors.ParserError:
        frame = ()
    if len(frame) != len(lines):
        raise TceemError(f"{sheet.file} has a double quote that is not closed. Close or remove it.")
    return _columns(sheet.file.name, frame.set_axis(sheet.header, axis=1), np.array(lines), mark)


def _mark(sheet: Sheet) -> str | None:
    """The decimal mark that the first rows show."""
    rows = islice(sheet.rows(), max(20, _SAMPLED_CELLS // len(sheet.header)))
    cells = {clean_name(cell): number for number, text in rows for cell in sheet.cells(text)}
    mark = decimal_mark(cells)
    # Semicolons come from places where a point groups thousands.
    if not mark and sheet.separator == ";" and (cell := next(filter(is_ambiguous, cells), None)):
        raise TceemError(f"{sheet.file.name}, row {cells[cell]} {ambiguity(cell)}")
    return mark


def ambiguity(cell: str) -> str:
    return (
        f"has {cell}, whose mark may be a decimal one or group thousands. Save the table with "
        "commas between the columns, decimal points and no grouping."
    )


def _rows(sheet: Sheet, lines: array, keep_blank: bool) -> Iterator[str]:
    """The text of each row, whose line number is appended to `lines`."""
    width, separator = len(sheet.header), sheet.separator
    named = max(position for position, header in enumerate(sheet.header, 1) if header)
    for number, text in sheet.rows(keep_blank):
        if (cells := text.count(separator) + 1) < named and any(sheet.cells(text)):
            raise TceemError(
                f"{sheet.file.name}, row {number} has {cells} of {named} cells, so it is unclear "
                "which are missing. Complete the row, or remove it."
            )
        lines.append(number)
        yield text.rstrip("\n") + separator * (width - cells) + "\n"


class _Joined(io.TextIOBase):
    """Lines as a file, so that pandas parses the rows that `Sheet` has checked."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines

    def read(self, size: int | None = None) -> str:
        return "".join(islice(self._lines, 256))
