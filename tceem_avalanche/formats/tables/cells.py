"""One column of a table: its numbers however they are written, and its texts."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tceem_avalanche.formats.records import clean_name, name_key
from tceem_avalanche.formats.roles import is_missing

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


def number_text(value: float) -> str:
    return "" if math.isnan(value) else repr(value + 0.0).removesuffix(".0")


def _text_key(text: str) -> str:
    return name_key(text.removesuffix(",000") if is_ambiguous(text) else text)


@dataclass(frozen=True, eq=False)
class Column:
    #: Numbers; or, with `distinct`, each row's position in that.
    values: np.ndarray
    #: Texts, among which may be numbers that were read as such.
    distinct: list[Any] | None = None
    #: The decimal mark of the rest of the table, if that shows one.
    table_mark: str | None = None

    @classmethod
    def of(cls, series: Any, table_mark: str | None = None) -> Column:
        """From a pandas Series. Whole numbers stay whole, since long ones may be names."""
        if series.dtype.kind in "iu" and not series.hasnans:
            return cls(series.to_numpy())
        if series.dtype.kind in "iuf":
            return cls(series.to_numpy(dtype=np.float64, na_value=np.nan))
        codes, distinct = series.factorize()
        cells = [cell if isinstance(cell, float) else clean_name(str(cell)) for cell in distinct]
        return cls(np.where(codes < 0, len(cells), codes), [*cells, ""], table_mark)

    @cached_property
    def mark(self) -> str | None:
        texts = [cell for cell in self.distinct or () if isinstance(cell, str)]
        return decimal_mark(texts) or self.table_mark

    @cached_property
    def _parsed(self) -> list[float | None]:
        def parsed(cell: Any) -> float | None:
            if isinstance(cell, float):
                return cell
            is_open = not self.mark and "," in cell and is_ambiguous(cell)
            return None if is_open else number_in(cell, self.mark or ".")

        return list(map(parsed, self.distinct or ()))

    def numbers(self, rows: Any = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """The numbers with NaN for none, and where a cell holds something else."""
        values = self.values[rows]
        if self.distinct is None:
            return values.astype(np.float64), np.zeros(len(values), dtype=bool)
        is_text = np.array([number is None for number in self._parsed])
        return np.array(self._parsed, dtype=np.float64)[values], is_text[values]

    def texts(self, rows: Any = slice(None)) -> list[str]:
        cells = self.values[rows].tolist()
        cells = cells if self.distinct is None else [self.distinct[code] for code in cells]
        return [number_text(cell) if isinstance(cell, float) else str(cell) for cell in cells]

    def categories(self, rows: Any = slice(None)) -> tuple[np.ndarray, list[str]]:
        """Each row's position in a list of texts, in which equal values are spelled alike."""
        present, codes = np.unique(self.values[rows], return_inverse=True)
        if self.distinct is None:
            return codes, [number_text(float(value)) for value in present]
        pairs = ((self.distinct[code], self._parsed[code]) for code in present)
        return codes, [_text_key(cell) if n is None else number_text(n) for cell, n in pairs]
