"""Which of a table's columns are numbers, which are categories, and which are no inputs."""

import re
from typing import NamedTuple

import numpy as np

from tceem_avalanche.formats.names import name_key
from tceem_avalanche.formats.roles import is_missing, names_identifier, names_subject, plain
from tceem_avalanche.formats.tables.cells import BLANKS, Column, ambiguity, is_ambiguous
from tceem_avalanche.formats.tables.sheet import Columns

NUMBER, CATEGORY = "number", "category"
IDENTIFIER, DATE, LABEL_AGAIN = "an identifier or free text", "a date or time", "the label again"
#: With fewer rows, distinct values are no sign of an identifier.
_ENOUGH_ROWS = 20
_FEW_VALUES = 32
_DATE = re.compile(
    r"([0-9]{4}([-/.])[0-9]{1,2}\2[0-9]{1,2}|[0-9]{1,2}([-/. ])(\w{1,9})\3[0-9]{2,4})([ t].*)?"
    r"|[0-9]{1,2}:[0-9]{2}(:[0-9.,]+)?( [ap]m)?"
)
#: Headers of a point in time, which may be written as a number. Every later row lies beyond it.
_MOMENT = re.compile("date|datetime|unixtime|(created|updated|recorded)(at|on)|.*timestamp.*")
_TIME = re.compile("(time|t|ts|epoch)(s|ms|sec|seconds)?")
_REMARK = re.compile("notes|remarks?|comments?|description")
_FRACTION = re.compile(r"[+-]?[0-9]*[.,][0-9]*[1-9][0-9]*([eE][+-]?[0-9]+)?")
#: A number with a unit, a currency or a bound, or one whose marks cannot be read.
_DRESSED_NUMBER = re.compile(r"[^\w#]{0,3}[0-9][0-9.,' ]*(e[+-]?[0-9]+)?[^0-9]{0,6}")


class Kind(NamedTuple):
    name: str
    #: Why a new model cannot take this column as it is.
    doubt: str = ""

    @property
    def is_input(self) -> bool:
        return self.name in (NUMBER, CATEGORY)


def kind_of(header: str, table: Columns, labels: np.ndarray) -> Kind:
    """What a column is whose role nobody has stated. `labels` has a number for each row's class."""
    column, count, name = table.by_name[header], len(labels), plain(header)
    if names_subject(header):
        return Kind(IDENTIFIER)
    if re.search("label|target|class|^y$", header.casefold()) and _is_label_again(column, labels):
        return Kind(LABEL_AGAIN)
    is_date = column.times is not None and column.times.dtype.kind == "M"
    if (
        is_date
        or _MOMENT.fullmatch(name)
        or (_TIME.fullmatch(name) and _rises(column.numbers()[0]))
    ):
        return Kind(DATE)
    if _REMARK.fullmatch(name) and (column.has_text or column.is_empty()):
        return Kind(IDENTIFIER)
    if _holds_codes(header, column):
        distinct = len(np.unique(column.values))
        if distinct > 0.9 * count:
            return Kind(IDENTIFIER)
        doubt = (
            f"In {table.name}, {header!r} looks like an identifier that rows share. Name it with "
            "--subject if those rows belong together, with --categories if it is an input, or "
            "with --ignore."
        )
        return Kind(CATEGORY, doubt * (distinct > _FEW_VALUES and not column.is_category))
    if column.has_text:
        return _kind_of_text(header, table)
    if _counts_rows(column):
        return Kind(
            NUMBER,
            f"In {table.name}, {header!r} numbers the rows, as an identifier does. Name it with "
            "--ignore. If it is a measurement, write it with a decimal point.",
        )
    return Kind(value_kind(header, column))


def value_kind(header: str, column: Column) -> str:
    """Whether a column that is known to be an input holds numbers or categories."""
    is_category = column.is_category or column.has_text or _holds_codes(header, column)
    return CATEGORY if is_category else NUMBER


def _is_label_again(column: Column, labels: np.ndarray) -> bool:
    codes, classes = np.unique(column.values, return_inverse=True)[1], labels.max() + 1
    return bool(1 < codes.max() + 1 == classes == len(np.unique(codes * classes + labels)))


def _holds_codes(header: str, column: Column) -> bool:
    """Such as 64-bit ids, or the values under sensor_id unless a fraction shows them measured."""
    if column.has_long_integers:
        return True
    return names_identifier(header) and not any(map(_FRACTION.fullmatch, column.texts(slice(100))))


def _counts_rows(column: Column) -> bool:
    """Whole numbers that rise from row to row, or are so dense that measured ones would repeat."""
    if column.distinct is not None or column.values.dtype.kind == "f":
        return False
    numbers, count = column.numbers()[0], len(column.values)
    is_dense = count >= _ENOUGH_ROWS and count - 1 <= np.ptp(numbers) < 2 * count
    return _rises(numbers) or bool(is_dense and len(np.unique(numbers)) == count)


def _rises(numbers: np.ndarray) -> bool:
    """In nearly every row: a count may start again with each domain or class."""
    return len(numbers) >= _ENOUGH_ROWS and bool((numbers[1:] > numbers[:-1]).mean() > 0.9)


def _kind_of_text(header: str, table: Columns) -> Kind:
    column = table.by_name[header]
    codes, texts = column.coded()
    is_filled = np.array([not (text in BLANKS or is_missing(text)) for text in texts])
    distinct = [text for text, filled in zip(texts, is_filled, strict=True) if filled]
    sample = set(map(name_key, distinct[:: 1 + len(distinct) // 1000]))
    if 2 * sum(bool(_DATE.fullmatch(text)) for text in sample) > len(sample):
        return Kind(DATE)
    numerals = sum(bool(_DRESSED_NUMBER.fullmatch(text)) for text in sample)
    has_marks = any(re.fullmatch(r"\D?[0-9]*[.,][0-9].*", text) for text in sample)
    if 2 * numerals > len(sample) and (numerals > 10 or has_marks) and not column.is_category:
        return Kind(NUMBER, text_among_numbers(header, table))
    is_distinct = len(distinct) >= _ENOUGH_ROWS and len(distinct) > 0.9 * is_filled[codes].sum()
    return Kind(IDENTIFIER if is_distinct else CATEGORY)


def text_among_numbers(header: str, table: Columns) -> str:
    """The complaint about the first text in a column that has some."""
    column = table.by_name[header]
    row = int(column.numbers()[1].argmax())
    fault = not_a_number(header, column.texts([row])[0])
    return f"{table.place(row)} {fault} If it is a category, name it with --categories."


def not_a_number(header: str, cell: str) -> str:
    if is_ambiguous(cell):
        return f"under {header!r} {ambiguity(cell)}"
    return f"has {cell!r} among the numbers of {header!r}. Write a plain number, or leave it empty."
