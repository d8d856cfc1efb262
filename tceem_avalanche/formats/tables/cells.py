"""One column of a table: its numbers however they are written, and its texts."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tceem_avalanche.formats.names import clean_name, name_key
from tceem_avalanche.formats.roles import is_missing

if TYPE_CHECKING:
    from pandas import Series

type Rows = np.ndarray | Sequence[int] | slice
#: float64 holds every whole number below this.
_EXACT = 2**53
_SAMPLED = 20_000
#: What else stands for a missing input. As labels, these would be classes.
BLANKS = ("", "None", "none", "-", "--", "–", "—", ".")
_GROUPED = r"[1-9][0-9]{{0,2}}(?:[{0} '’][0-9]{{3}})+"
#: By decimal mark. The other mark, a space or an apostrophe may group thousands.
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:{_GROUPED.format(other)}|[0-9]+)(?:[{mark}][0-9]*)?|[{mark}][0-9]+)"
        r"(?:[eE][+-]?[0-9]+)?"
    )
    for mark, other in (".,", ",.")
}
_WORDS = {"true": 1.0, "false": 0.0, "inf": math.inf, "-inf": -math.inf, "infinity": math.inf}


def number_in(text: str, mark: str) -> float | None:
    """The number that `text` spells with this decimal mark: NaN if missing, None if it is none."""
    text = text.replace("−", "-")
    if _NUMBER[mark].fullmatch(text):
        return float(re.sub(rf"[^0-9eE+{mark}-]", "", text).replace(",", "."))
    return math.nan if text in BLANKS or is_missing(text) else _WORDS.get(text.casefold())


def decimal_mark(texts: Iterable[str]) -> str | None:
    """The mark of the numbers that can be read in only one way, if these agree."""
    marks: set[str] = set()
    for text in texts:
        fitting = [mark for mark in ".," if number_in(text, mark) is not None]
        marks.update(fitting if len(fitting) == 1 else ())
    return marks.pop() if len(marks) == 1 else None


def is_ambiguous(text: str) -> bool:
    return bool(re.fullmatch(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}", text))


def ambiguity(cell: str) -> str:
    return (
        f"has {cell}, whose mark may be a decimal one or group thousands. Save the table with "
        "commas between the columns, decimal points and no grouping."
    )


def number_text(value: float) -> str:
    return "" if math.isnan(value) else repr(value + 0.0).removesuffix(".0")


@dataclass(frozen=True, eq=False)
class Column:
    #: Numbers; or, with `distinct`, each row's position in that.
    values: np.ndarray
    #: Texts, among which may be numbers that were read as such.
    distinct: Sequence[str | float] | None = None
    #: The decimal mark of the rest of the table, if that shows one.
    table_mark: str | None = None
    #: Whether its type, or the user, declares it to hold categories.
    is_category: bool = False
    #: The dates or durations whose seconds the `values` are.
    times: Series | None = None

    @classmethod
    def of(cls, series: Series, table_mark: str | None = None) -> Column:
        """From a pandas Series. Whole numbers stay whole, since long ones may be names."""
        import pandas as pd

        kind = series.dtype.kind
        if kind in "iuf" and (isinstance(series.dtype, np.dtype) or not series.hasnans):
            return cls(series.to_numpy())
        if kind == "f" or (kind in "iu" and not (series.abs() >= _EXACT).any()):
            return cls(series.to_numpy(dtype=np.float64, na_value=np.nan))
        if kind in "mM":
            spans = series if kind == "m" else series - pd.Timestamp(0, tz=series.dt.tz)
            seconds = spans / pd.Timedelta(seconds=1)
            return cls(seconds.to_numpy(dtype=np.float64, na_value=np.nan), times=series)
        is_category = isinstance(series.dtype, pd.CategoricalDtype | pd.IntervalDtype)
        return cls._of_cells(series, table_mark, is_category)

    @classmethod
    def _of_cells(
        cls, series: Series, mark: str | None = None, is_category: bool = False
    ) -> Column:
        codes, distinct = series.factorize()
        cells = [c if isinstance(c, float) else clean_name(str(c)) for c in distinct.tolist()]
        return cls(np.where(codes < 0, len(cells), codes), [*cells, ""], mark, is_category)

    @cached_property
    def _mark(self) -> str | None:
        cells = self.distinct or ()
        sample = cells[:: 1 + len(cells) // _SAMPLED]
        return decimal_mark(cell for cell in sample if isinstance(cell, str)) or self.table_mark

    def _number(self, cell: str | float) -> float | None:
        if isinstance(cell, float):
            return cell
        is_open = not self._mark and "," in cell and is_ambiguous(cell)
        return None if is_open else number_in(cell, self._mark or ".")

    @cached_property
    def _parsed(self) -> list[float | None]:
        return list(map(self._number, self.distinct or ()))

    @cached_property
    def has_text(self) -> bool:
        """Whether any cell holds something that is neither a number nor a missing value."""
        return any(self._number(cell) is None for cell in self.distinct or ())

    @cached_property
    def has_long_integers(self) -> bool:
        """Whether most of its values are whole numbers that float64 blurs, as 64-bit ids are.

        One such value alone may be a logger's code for a missing one.
        """
        if self.distinct is not None:
            texts = (cell.removeprefix("-") for cell in self.distinct if isinstance(cell, str))
            long = sum(text.isdecimal() and float(text) >= _EXACT for text in texts)
            return 2 * long >= len(self.distinct) > 1
        if self.values.dtype.kind == "f":
            return False
        is_long = abs(self.numbers()[0]) >= _EXACT
        return bool(is_long.any()) and 2 * len(np.unique(self.values[is_long])) > len(
            np.unique(self.values)
        )

    def is_empty(self, rows: Rows = slice(None)) -> bool:
        numbers, is_text = self.numbers(rows)
        return bool(np.isnan(numbers).all() and not is_text.any())

    def numbers(self, rows: Rows = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """The numbers with NaN for none, and where a cell holds something else."""
        values = self.values[rows]
        if self.distinct is None:
            return values.astype(np.float64, copy=False), np.zeros(len(values), dtype=bool)
        is_text = np.array([number is None for number in self._parsed])
        return np.array(self._parsed, dtype=np.float64)[values], is_text[values]

    def texts(self, rows: Rows = slice(None)) -> list[str]:
        codes, texts = self.coded(rows)
        return [texts[code] for code in codes.tolist()]

    def coded(self, rows: Rows = slice(None)) -> tuple[np.ndarray, list[str]]:
        """Each row's position in a list of the cells as they are written."""
        codes, cells, _ = self._present(rows)
        return codes, [number_text(c) if isinstance(c, float) else str(c) for c in cells]

    def categories(
        self, rows: Rows = slice(None), exact: bool = False
    ) -> tuple[np.ndarray, list[str]]:
        """Each row's position in a list of texts, in which equal values are spelled alike.

        Only `exact` tells apart whole numbers of over 15 digits, and 1,000 from 1.
        """
        codes, cells, column = self._present(rows)
        return codes, [column._category(cell, exact) for cell in cells]

    def _present(self, rows: Rows) -> tuple[np.ndarray, list[str | float], Column]:
        from pandas import factorize

        if self.times is not None:
            return Column._of_cells(self.times.iloc[rows])._present(slice(None))
        codes, present = factorize(self.values[rows], use_na_sentinel=False)
        cells = present.tolist()
        return codes, cells if self.distinct is None else [self.distinct[c] for c in cells], self

    def _category(self, cell: str | float, exact: bool) -> str:
        number = self._number(cell) if isinstance(cell, str) else float(cell)
        if number is None:
            text = str(cell)
            return name_key(text.removesuffix(",000") if is_ambiguous(text) and not exact else text)
        if exact and abs(number) >= _EXACT and not isinstance(cell, float):
            return name_key(str(cell))
        return number_text(number)
