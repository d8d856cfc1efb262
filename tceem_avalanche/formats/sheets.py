"""CSV files as people and spreadsheets write them: the header, and the rows that hold data."""

import csv
import gzip
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, takewhile
from pathlib import Path

from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.records import IMAGE_ENDING

_SEARCHED_LINES = 60


@dataclass(frozen=True)
class Sheet:
    file: Path
    separator: str
    header: list[str]
    #: How many lines stand before the first row of data.
    skipped: int

    def cells(self, text: str) -> list[str]:
        return _cells(text, self.separator)

    def rows(self, keep_blank: bool = False) -> Iterator[tuple[int, str]]:
        """The line number and text of each row that is not empty, a comment or the header again.

        With `keep_blank`, a row of empty cells between other rows counts too.
        """
        lines = enumerate(islice(_lines(self.file), self.skipped, None), self.skipped + 1)
        blank, width = f'{self.separator}" \t\n\xa0', len(self.header)
        waiting = []
        for number, text in lines:
            if not text.strip(blank):
                if keep_blank and (self.separator in text or '"' in text):
                    waiting.append((number, text))
                continue
            if self._is_comment(text):
                continue
            if text.count('"') % 2:
                text = self._whole_row(number, text, lines)
            if (
                self.header[0] in text
                and self.header[-1] in text
                and self.cells(text) == self.header
            ):
                continue
            if text.count(self.separator) >= width and any(self.cells(text)[width:]):
                raise TceemError(
                    f"{self.file.name}, row {number} has more than {width} cells. Put a value "
                    "that holds the separator, such as a decimal comma, in double quotes."
                )
            yield from waiting
            waiting.clear()
            yield number, text

    def _is_comment(self, text: str) -> bool:
        if not text.lstrip(' "').startswith("#"):
            return False
        first, *rest = self.cells(text)
        is_file = (self.file.parent / first).is_file() if IMAGE_ENDING.search(first) else False
        is_name = is_file or (" " not in first and IMAGE_ENDING.search(first))
        is_prose = first.startswith("# ") and len(rest) + 1 < len(self.header)
        return not is_name and (is_prose or not any(rest))

    def _whole_row(self, number: int, first: str, lines: Iterator[tuple[int, str]]) -> str:
        """A quoted cell may span lines, but a stray quote must not swallow the rows below it."""
        taken = [first]

        def following() -> Iterator[str]:
            for _, line in lines:
                taken.append(line)
                yield line

        try:
            next(csv.reader(chain([first], following()), **_dialect(self.separator)))
            if is_sound := len(taken) == 1:
                return first
            next(csv.reader(taken, strict=True, **_dialect(self.separator)))
            is_sound = not self._are_rows(taken)
        except csv.Error:
            is_sound = False
        if not is_sound:
            raise TceemError(
                f"{self.file.name}, row {number} opens a double quote that it does not close, "
                "which would swallow the rows below. Close the quote, or remove it."
            )
        return "".join(taken)

    def _are_rows(self, lines: list[str]) -> bool:
        """Whether the later lines list images as the first does, or are whole rows of a table."""
        first, *rest = (line.split(self.separator) for line in lines if line.strip())
        if paths := [i for i, cell in enumerate(first) if _sort_of(cell) == "image"]:
            return any(
                paths[0] < len(row) > 1 and _sort_of(row[paths[0]]) == "image" for row in rest
            )
        before = list(map(_sort_of, takewhile(lambda cell: '"' not in cell, first)))
        numbers = [i for i, sort in enumerate(before) if sort == "number"]
        return all(
            len(row) >= len(self.header) and all(_sort_of(row[i]) != "text" for i in numbers[:1])
            for row in rest
        )


def _sort_of(cell: str) -> str:
    cell = cell.strip(' "\n')
    if IMAGE_ENDING.search(cell):
        return "image"
    return "number" if re.fullmatch(r"[-+0-9.,eE]*", cell) else "text"


def find_header(file: Path, is_header: Callable[[list[str]], bool]) -> Sheet | None:
    """The first line that `is_header` under a usual separator. A title may stand above it."""
    for number, line in enumerate(islice(_lines(file), _SEARCHED_LINES), 1):
        for separator in sorted(",;\t|", key=lambda mark: -len(_cells(line, mark))):
            if is_header(cells := _cells(line, separator)):
                return Sheet(file, separator, cells, number)
    return None


def _dialect(separator: str) -> dict:
    return {"delimiter": separator, "skipinitialspace": True}


def _cells(text: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([text], **_dialect(separator)), [])
    except csv.Error:  # such as a long row under another separator
        cells = [text]
    return [cell.strip() for cell in cells]


def _lines(file: Path) -> Iterator[str]:
    opener = gzip.open if file.suffix.lower() == ".gz" else open
    try:
        with opener(file, "rt", encoding="utf-8-sig") as lines:
            yield from lines
    except (UnicodeDecodeError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise TceemError(f"Cannot read {file} ({error}). Save it as CSV in UTF-8.") from None
