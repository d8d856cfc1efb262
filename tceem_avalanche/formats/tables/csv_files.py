"""CSV files as people and spreadsheets write them. pandas parses the rows that hold data."""

import csv
import io
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TextIO

import numpy as np

from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.names import IMAGE_ENDING, clean_name
from tceem_avalanche.formats.tables.cells import BLANKS, ambiguity, decimal_mark, is_ambiguous
from tceem_avalanche.formats.tables.sheet import Sheet

if TYPE_CHECKING:
    from pandas import DataFrame, Series

_SEARCHED_LINES = 60
_SAMPLED_CELLS = 20_000
_BLOCK = 2**20
_CHUNK_ROWS = 2**15
#: In order of preference: most UTF-8 is valid Windows-1252, but hardly ever the other way round.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_MISSING = [*BLANKS, "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?"]

type HeaderTest = Callable[[list[str]], bool]


@dataclass(frozen=True)
class Header:
    names: list[str]
    separator: str
    #: How many lines stand before the first row of data.
    skipped: int


@dataclass
class _Rows:
    """The rows below the header, counted from 0."""

    count: int
    width: int
    #: Those that are empty, a comment or the header again.
    no_data: list[int] = field(default_factory=list)
    #: A complaint about the first that has too few cells.
    fault: str = ""


class CsvFile:
    """A file in UTF-8, UTF-16 or Windows-1252.

    Parameters
    ----------
    path : names it in messages, and is where the files that it lists are looked for.
    opened : gives its bytes, each time from the start.
    """

    def __init__(self, path: Path, opened: Callable[[], BinaryIO]) -> None:
        from charset_normalizer import from_bytes

        self.path, self._opened = path, opened
        with opened() as file:  # only what is not ASCII tells the encoding
            while (block := file.read(_BLOCK)) and block.isascii():
                pass
            block += b"" if b"\0" in block else file.readline()
        found = from_bytes(block, cp_isolation=_ENCODINGS, threshold=np.inf)
        fitting = [name for match in found for name in match.could_be_from_charset]
        self._encoding = min(fitting, key=_ENCODINGS.index, default="utf_8")

    def find_header(self, is_header: HeaderTest) -> Header | None:
        """The first line that `is_header` under a usual separator. A title may stand above it."""
        with self._text() as text:
            lines = list(islice(text, _SEARCHED_LINES))
        for number, line in enumerate(lines, 1):
            splits = [(_cells(line, mark), mark) for mark in ",;\t|"]
            for cells, separator in sorted(splits, key=lambda split: -len(split[0])):
                if is_header(cells):
                    if "\0" in line:  # as UTF-16 does without its byte order mark
                        raise UnicodeError("its header holds null bytes")
                    return Header(cells, separator, number)
        return None

    def read(self, header: Header, as_text: Callable[[str], bool]) -> Sheet:
        """The rows below `header`. Columns whose name is `as_text` stay as they are written."""
        texts = [position for position, name in enumerate(header.names) if as_text(name)]
        mark, unclear = self._mark(header)
        rows = self._plain_rows(header)
        frame = self._parsed(header, rows, texts, mark) if rows else None
        if rows is None or frame is None:
            rows = self._checked_rows(header, keep_blank=not texts)
            if (frame := self._parsed(header, rows, texts, mark)) is None:
                raise TceemError(
                    f"{self.path} has a double quote that is not closed. Close or remove it."
                )
        lines = np.delete(np.arange(rows.count), rows.no_data) + header.skipped + 1
        sheet = Sheet(self.path.name, frame, lines, self.path.parent)
        return replace(sheet, is_text=True, mark=mark, fault=unclear or rows.fault)

    @contextmanager
    def _text(self, skipped: int = 0) -> Iterator[TextIO]:
        encoding = "utf_8_sig" if self._encoding == "utf_8" else self._encoding
        with io.TextIOWrapper(self._opened(), encoding) as text:
            for _ in range(skipped):
                text.readline()
            yield text

    def _mark(self, header: Header) -> tuple[str | None, str]:
        """The decimal mark that the first rows show, or a complaint that they need one."""
        with self._text(header.skipped) as text:
            lines = islice(text, max(20, _SAMPLED_CELLS // len(header.names)))
            cells = {
                clean_name(cell): number
                for number, line in enumerate(lines, header.skipped + 1)
                for cell in _cells(line, header.separator)
                if not line.startswith("# ")
            }
        mark, unclear = decimal_mark(cells), next(filter(is_ambiguous, cells), None)
        # Semicolons come from places where a point groups thousands.
        if not mark and unclear and header.separator == ";":
            return None, f"{self.path.name}, row {cells[unclear]} {ambiguity(unclear)}"
        return mark, ""

    def _parsed(
        self, header: Header, rows: _Rows, texts: Sequence[int], mark: str | None
    ) -> DataFrame | None:
        """None if a quote makes pandas find other rows than `rows`."""
        import pandas as pd

        # The warnings are of columns with both numbers and text.
        with self._text(header.skipped) as text, warnings.catch_warnings(action="ignore"):
            try:
                chunks = pd.read_csv(
                    text,
                    sep=header.separator,
                    names=range(rows.width),
                    index_col=False,
                    skiprows=rows.no_data,
                    skip_blank_lines=False,
                    skipinitialspace=True,
                    decimal=mark or ".",
                    dtype=dict.fromkeys(texts, str),
                    keep_default_na=False,
                    na_values={i: _MISSING for i in range(rows.width) if i not in texts},
                    chunksize=_CHUNK_ROWS,
                )
                frame = _joined(chunks, rows.count - len(rows.no_data))
            except pd.errors.ParserError:
                return None
        if frame is None:
            return None
        return frame.iloc[:, : len(header.names)].set_axis(header.names, axis=1)

    def _plain_rows(self, header: Header) -> _Rows | None:
        """The rows, if pyarrow shows at a glance that each line is a whole row of data."""
        from pyarrow import ArrowInvalid, compute, string
        from pyarrow import csv as arrow

        names = list(map(str, range(len(header.names))))
        ends = list(dict.fromkeys([names[0], names[-1]]))
        options = (
            arrow.ReadOptions(
                use_threads=False,
                skip_rows=header.skipped,
                column_names=names,
                encoding=self._encoding,
            ),
            arrow.ParseOptions(
                delimiter=header.separator, quote_char=False, ignore_empty_lines=False
            ),
            arrow.ConvertOptions(column_types=dict.fromkeys(ends, string()), include_columns=ends),
        )
        count = 0
        try:
            with self._opened() as file, arrow.open_csv(file, *options) as batches:
                for batch in batches:
                    first, last = (compute.utf8_trim(batch[n], ' "\t\xa0') for n in (0, -1))
                    doubtful = (
                        compute.starts_with(first, "#"),
                        compute.and_(compute.equal(first, ""), compute.equal(last, "")),
                        compute.equal(last, header.names[-1]),
                    )
                    if any(compute.any(marks).as_py() for marks in doubtful):
                        return None
                    count += len(batch)
        except ArrowInvalid:
            return None
        return _Rows(count, len(names))

    def _checked_rows(self, header: Header, keep_blank: bool) -> _Rows:
        """With `keep_blank`, a row of empty cells between other rows holds data."""
        width = len(header.names)
        named = max((n for n, name in enumerate(header.names, 1) if name), default=0)
        rows = _Rows(0, width)
        waiting: list[int] = []
        for row, cells in enumerate(self._records(header)):
            rows.count += 1
            if not any(map(str.strip, cells)):
                is_row = keep_blank and len(cells) >= min(width, 2)
                (waiting if is_row else rows.no_data).append(row)
            elif self._is_comment(cells, width) or _repeats(header, cells):
                rows.no_data.append(row)
            else:
                waiting.clear()
                if len(cells) != width:
                    place = f"{self.path.name}, row {row + header.skipped + 1}"
                    if any(map(str.strip, cells[width:])):
                        raise TceemError(
                            f"{place} has more than {width} cells. Put a value that holds the "
                            "separator, such as a decimal comma, in double quotes."
                        )
                    if len(cells) < named and not rows.fault:
                        rows.fault = (
                            f"{place} has {len(cells)} of {named} cells, so it is unclear which "
                            "are missing. Complete the row, or remove it."
                        )
            rows.width = max(rows.width, len(cells))
        rows.no_data += waiting
        return rows

    def _records(self, header: Header) -> Iterator[list[str]]:
        """A quoted cell may span lines, but a stray quote must not swallow the rows below it."""
        with self._text(header.skipped) as text:
            reader = csv.reader(text, delimiter=header.separator, skipinitialspace=True)
            line = 0
            try:
                for cells in reader:
                    if reader.line_num > line + 1 and _swallows_rows(header, cells):
                        raise csv.Error
                    line = reader.line_num
                    yield cells
            except csv.Error:
                raise TceemError(
                    f"{self.path.name}, row {line + header.skipped + 1} opens a double quote that "
                    "it does not close, which would swallow the rows below. Close the quote, or "
                    "remove it."
                ) from None

    def _is_comment(self, cells: list[str], width: int) -> bool:
        if not (first := cells[0].strip()).startswith("#"):
            return False
        if IMAGE_ENDING.search(first) and (" " not in first or (self.path.parent / first).exists()):
            return False
        return (first.startswith("# ") and len(cells) < width) or not any(cells[1:])


def _joined(chunks: Iterable[DataFrame], count: int) -> DataFrame | None:
    """The chunks as one frame, if they have `count` rows.

    Numbers go straight to their place. pandas alone would hold the table twice to join them.
    """
    import pandas as pd

    wholes: dict[tuple[int, np.dtype], np.ndarray] = {}
    parts: dict[int, list[Series]] = {}
    end = 0
    for chunk in chunks:
        start, end = end, end + len(chunk)
        if end > count:
            return None
        for name, part in chunk.items():
            if part.dtype.kind in "if":
                whole = wholes.setdefault((name, part.dtype), np.empty(count, part.dtype))
                whole[start:end] = part
                part = pd.Series(whole[start:end], copy=False)
            parts.setdefault(name, []).append(part)
    if end < count:
        return None
    columns = {}
    for name, own in parts.items():
        key = name, own[0].dtype
        is_whole = key in wholes and all(part.dtype == own[0].dtype for part in own)
        columns[name] = wholes[key] if is_whole else pd.concat(own, ignore_index=True)
    return pd.DataFrame(columns, copy=False)


def _repeats(header: Header, cells: list[str]) -> bool:
    return header.names[0] in cells[0] and list(map(clean_name, cells)) == header.names


def _swallows_rows(header: Header, cells: list[str]) -> bool:
    """Whether the later lines of a row list images as the first does, or are whole rows."""
    start = next(position for position, cell in enumerate(cells) if "\n" in cell)
    lines = header.separator.join(cells[start:]).split("\n")[1:]
    later = [line.split(header.separator) for line in lines if line.strip()]
    sorts = list(map(_sort_of, cells[:start]))
    if "image" in sorts:
        at = sorts.index("image")
        return any(at < len(row) > 1 and _sort_of(row[at]) == "image" for row in later)
    numbers = [position for position, sort in enumerate(sorts) if sort == "number"]
    return cells[0].startswith("# ") or all(
        len(row) >= len(header.names) and all(_sort_of(row[i]) != "text" for i in numbers[:1])
        for row in later
    )


def _sort_of(cell: str) -> str:
    if IMAGE_ENDING.search(cell := cell.strip(' "')):
        return "image"
    return "number" if re.fullmatch(r"[-+0-9.,eE]*", cell) else "text"


def _cells(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # such as a long row under another separator
        cells = [line]
    return list(map(clean_name, cells))
