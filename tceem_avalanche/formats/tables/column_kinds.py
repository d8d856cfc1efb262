"""Which of a table's columns are numbers, which are categories, and which are no inputs."""

import re
from typing import NamedTuple

import numpy as np

from tceem_avalanche.formats.roles import names_identifier, names_subject, plain
from tceem_avalanche.formats.tables.cells import Column, is_ambiguous
from tceem_avalanche.formats.tables.table_files import Columns, ambiguity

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
    """`labels` has a number for each row's class."""
    column, count = table.by_name[header], len(labels)
    if names_subject(header):
        return Kind(IDENTIFIER)
    if re.search("label|target|class|^y$", header.casefold()):
        codes, texts = column.categories()
        if 1 < len(texts) == labels.max() + 1 == len(np.unique(codes * count + labels)):
            return Kind(LABEL_AGAIN)
    numbers, is_text = column.numbers()
    if _MOMENT.fullmatch(name := plain(header)) or (_TIME.fullmatch(name) and _rises(numbers)):
        return Kind(DATE)
    if _REMARK.fullmatch(name) and (is_text.any() or np.isnan(numbers).all()):
        return Kind(IDENTIFIER)
    if _holds_codes(header, column):
        distinct = len(np.unique(column.values))
        if distinct > 0.9 * count:
            return Kind(IDENTIFIER)
        if column.distinct is None or distinct > _FEW_VALUES:
            doubt = (
                f"In {table.name}, {header!r} looks like an identifier that rows share. Head it "
                "'subject' if those rows belong together, give it a header that says what it "
                "measures, or remove it."
            )
            return Kind(CATEGORY, doubt * (distinct > _FEW_VALUES))
        return Kind(CATEGORY)
    if is_text.any():
        return _kind_of_text(header, table, is_text)
    if _counts_rows(column, numbers):
        return Kind(
            NUMBER,
            f"In {table.name}, {header!r} numbers the rows, as an identifier does. Remove it, or "
            "end its header in _id. If it is a measurement, write it with a decimal point.",
        )
    return Kind(NUMBER)


def value_kind(header: str, column: Column) -> str:
    """Whether a column that is known to be an input holds numbers or categories."""
    return CATEGORY if _holds_codes(header, column) or column.numbers()[1].any() else NUMBER


def _holds_codes(header: str, column: Column) -> bool:
    """As under sensor_id, unless a fraction shows the values to be measured."""
    return names_identifier(header) and not any(map(_FRACTION.fullmatch, column.texts(slice(100))))


def _counts_rows(column: Column, numbers: np.ndarray) -> bool:
    """Whole numbers that rise from row to row, or are so dense that measured ones would repeat."""
    if column.distinct is not None or column.values.dtype.kind == "f":
        return False
    is_dense = len(numbers) >= _ENOUGH_ROWS and np.ptp(numbers) < 2 * len(numbers)
    return _rises(numbers) or bool(is_dense and len(np.unique(numbers)) == len(numbers))


def _rises(numbers: np.ndarray) -> bool:
    """In nearly every row: a count may start again with each domain or class."""
    return len(numbers) >= _ENOUGH_ROWS and bool((numbers[1:] > numbers[:-1]).mean() > 0.9)


def _kind_of_text(header: str, table: Columns, is_text: np.ndarray) -> Kind:
    codes, texts = table.by_name[header].categories()
    filled = np.bincount(codes) * np.array([bool(text) for text in texts])
    distinct = set(texts) - {""}
    sample = (
        list(distinct) if len(distinct) < 1000 else list(filter(None, texts))[:: len(texts) // 500]
    )
    if 2 * sum(bool(_DATE.fullmatch(text)) for text in sample) > len(sample):
        return Kind(DATE)
    numerals = sum(bool(_DRESSED_NUMBER.fullmatch(text)) for text in sample)
    has_marks = any(re.fullmatch(r"\D?[0-9]*[.,][0-9].*", text) for text in sample)
    if 2 * numerals > len(sample) and (numerals > 10 or has_marks):
        row = int(is_text.argmax())
        (cell,) = table.by_name[header].texts([row])
        return Kind(NUMBER, f"{table.place(row)} {not_a_number(header, cell)}")
    is_distinct = len(distinct) >= _ENOUGH_ROWS and len(distinct) > 0.9 * filled.sum()
    return Kind(IDENTIFIER if is_distinct else CATEGORY)


def not_a_number(header: str, cell: str) -> str:
    if is_ambiguous(cell):
        return f"under {header!r} {ambiguity(cell)}"
    return f"has {cell!r} among the numbers of {header!r}. Write a plain number, or leave it empty."
