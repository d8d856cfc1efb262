"""Reading rows from a CSV file, a workbook, Parquet or a DataFrame."""

import gzip
import io
import os
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeIs

import numpy as np

from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.names import clean_name
from tceem_avalanche.formats.tables.csv_files import CsvFile, Header, HeaderTest
from tceem_avalanche.formats.tables.sheet import Sheet

if TYPE_CHECKING:
    from openpyxl.worksheet.worksheet import Worksheet
    from pandas import DataFrame

MAX_BYTES = 2**32
_PARQUET = ".parquet", ".parq", ".pq"
_WORKBOOK = ".xlsx", ".xlsm"
_TEXT = ".csv", ".tsv", ".txt"


def is_frame(value: object) -> TypeIs[DataFrame]:
    """Whether `value` is a pandas DataFrame, told without importing pandas."""
    return hasattr(value, "iloc") and hasattr(value, "columns")


def is_parquet(path: Path) -> bool:
    """Whether it is a Parquet file, or a folder of such files with or without partitions."""
    if not path.is_dir():
        return path.suffix.lower() in _PARQUET
    for _, folders, files in os.walk(path):
        folders[:] = [name for name in folders if name[0] not in "._"]
        if files := [name for name in files if name[0] not in "._"]:
            is_leaf = all("=" in name for name in folders)
            return is_leaf and all(name.lower().endswith(_PARQUET) for name in files)
    return False


def names_sheet(path: Path) -> bool:
    """Whether `path` is named as a file of rows is."""
    return path.name.lower().removesuffix(".gz").endswith(_TEXT + _WORKBOOK) or is_parquet(path)


def read_sheet(
    source: Path | DataFrame,
    tests: Sequence[HeaderTest],
    as_text: Callable[[str], bool],
    amended: Callable[[Header], Header] = lambda header: header,
) -> Sheet:
    """The rows of a file or a DataFrame. The other arguments concern CSV files and workbooks.

    Parameters
    ----------
    tests : each may find the header, the first before the others. Otherwise the header is the
        first line that is filled.
    as_text : whether the column with this header is kept as it is written.
    amended : gives the header to use for the one that was found.
    """
    if not isinstance(source, Path):
        return _typed("The DataFrame", source, np.arange(len(source)), Path())
    if not source.is_file() and not is_parquet(source):
        raise TceemError(f"There is no table at {source}. Give a CSV, Excel or Parquet file.")
    if source.stat().st_size > MAX_BYTES:
        raise TceemError(f"{source} is larger than the limit for a table, 4 GiB. Split it.")
    if is_parquet(source):
        return _parquet(source)
    try:
        file, header = _with_header(source, [*tests, lambda cells: all(cells[1:] or [""]), any])
        return file.read(amended(header), as_text)
    except (UnicodeError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise TceemError(f"Cannot read {source} ({error}). Save it as CSV in UTF-8.") from None


def _with_header(path: Path, tests: Sequence[HeaderTest]) -> tuple[CsvFile, Header]:
    """The file, or the one sheet of a workbook, that has the header."""
    if path.suffix.lower() in _WORKBOOK:
        files = _workbook(path)
    else:
        opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
        files = {"": CsvFile(path, partial(opener, path, "rb"))}
    for test in tests:
        found = {name: header for name, f in files.items() if (header := f.find_header(test))}
        if len(found) > 1:
            first, second, *_ = found
            raise TceemError(
                f"In {path}, both {first!r} and {second!r} hold a table. Save the right sheet as a "
                "file of its own, or put all rows on one sheet."
            )
        for name, header in found.items():
            if any(r"\x" in cell for cell in header.names):  # as clean_name shows control codes
                raise TceemError(f"{path} is not text. Save it as CSV, .xlsx or Parquet.")
            return files[name], header
    raise TceemError(f"Found no header in {path}. Name the columns in its first row.")


def _workbook(path: Path) -> dict[str, CsvFile]:
    """Each sheet as CSV text, so that titles, comments and empty rows are skipped alike."""
    import pandas as pd

    try:
        # Only a workbook that is loaded whole tells which of its cells are merged.
        with pd.ExcelFile(path, "openpyxl", engine_kwargs={"read_only": False}) as book:
            sheets = pd.read_excel(book, None, header=None, dtype=object, na_filter=False)
            sheets = {name: _unmerged(frame, book.book[name]) for name, frame in sheets.items()}
    except Exception as error:  # a damaged file raises errors of zipfile, XML and openpyxl
        raise TceemError(f"Cannot read {path} as a workbook ({error}). Save it again.") from None
    files = {}
    for name, frame in sheets.items():
        cells = frame.map(lambda cell: cell.replace("\n", " ") if isinstance(cell, str) else cell)
        text = cells.to_csv(header=False, index=False).encode()
        files[name] = CsvFile(path, partial(io.BytesIO, text))
    return files


def _unmerged(frame: DataFrame, sheet: Worksheet) -> DataFrame:
    """A cell that is merged over several rows, such as their subject, holds for each of them."""
    import pandas as pd

    cells = frame.to_numpy(dtype=object, copy=True)
    for area in sheet.merged_cells.ranges:
        if area.min_col == area.max_col:
            block = cells[area.min_row - 1 : area.max_row, area.min_col - 1 : area.max_col]
            block[:] = block[:1]
    return pd.DataFrame(cells, dtype=object)


def _parquet(path: Path) -> Sheet:
    import pandas as pd
    from pyarrow import ArrowException, dataset

    try:
        # By default, the numbers in the folders' names would come as declared categories.
        frame = pd.read_parquet(path, partitioning=dataset.partitioning(flavor="hive"))
    except (ArrowException, ValueError, OSError) as error:
        raise TceemError(f"Cannot read {path} as Parquet ({error}). Save it again.") from None
    return _typed(path.name, frame, np.arange(len(frame)) + 1, path.parent)


def _typed(name: str, frame: DataFrame, lines: np.ndarray, folder: Path) -> Sheet:
    """A named index is a column, unless it only repeats one."""
    levels = [n for n in frame.index.names if n is not None and n not in frame.columns]
    sheet = Sheet(name, frame.reset_index(levels) if levels else frame, lines, folder)
    return replace(sheet, index=tuple(clean_name(str(level)) for level in levels))
