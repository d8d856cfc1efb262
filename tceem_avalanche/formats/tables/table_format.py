"""How the rows of a table become a model's inputs."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.names import column_key, column_order, quoted
from tceem_avalanche.formats.roles import names_row
from tceem_avalanche.formats.tables.cells import Column
from tceem_avalanche.formats.tables.column_kinds import CATEGORY, NUMBER, not_a_number
from tceem_avalanche.formats.tables.number_range import LARGEST_INPUT
from tceem_avalanche.formats.tables.sheet import Columns
from tceem_avalanche.formats.tables.table_files import read_sheet

if TYPE_CHECKING:
    from pandas import DataFrame

CATEGORY_WIDTH = 16
#: One input: its "name" and "kind", and what else `TableFormat` describes.
type ColumnSpec = Mapping[str, Any]


def category_code(text: str) -> np.ndarray:
    """The first bits of the text's SHA-256 as -1 and 1. All 0 for a missing value."""
    bits = np.unpackbits(np.frombuffer(hashlib.sha256(text.encode()).digest(), np.uint8))
    return (2.0 * bits[:CATEGORY_WIDTH] - 1) * bool(text)


@dataclass(frozen=True)
class TableFormat:
    """The input columns in order, each as {"name": ..., "kind": "number" or "category"}.

    A number goes in as it is, and as NaN if it is missing. One that float32 cannot hold has an
    "offset" and a "scale", and goes in as (value - offset) / scale. A category goes in as its
    `category_code`. It is "exact" if its values need that, as `Column.categories` says. Nothing
    else is learned from the data.

    Each record has the format of its own rows, and a model has the `union` of those. There a name
    may stand several times, such as with two offsets.

    Parameters
    ----------
    columns : the inputs.
    empty : the names of the columns that held no value. They give no input.
    label_type : str or float, if the labels were given so and their names do not show it.
    """

    columns: Sequence[ColumnSpec]
    empty: Sequence[str] = ()
    label_type: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "empty", tuple(self.empty))

    @classmethod
    def union(cls, formats: Iterable[TableFormat]) -> TableFormat:
        """The format that has each input of the `formats` once, whatever their order."""
        formats = list(formats)
        identity = _column_identity(formats)
        headers = sorted({name for one in formats for name in one.all_names}, reverse=True)
        names = {identity(header): header for header in headers}
        specs = {
            (identity(spec["name"]), _encoding(spec)): spec
            for one in formats
            for spec in one.columns
        }
        order = sorted(specs, key=lambda key: (column_order(names[key[0]]), key[1]))
        empty = [names[key] for key in names.keys() - {key for key, _ in specs}]
        return cls(
            [{**specs[key], "name": names[key[0]]} for key in order],
            sorted(empty, key=column_order),
            max((one.label_type for one in formats), default=""),  # text holds any label
        )

    def positions_in(self, wider: TableFormat) -> list[int]:
        """Where this format's tensor columns stand among those of a `union` that includes it."""
        identity, places, start = _column_identity([self, wider]), {}, 0
        for spec in wider.columns:
            places[identity(spec["name"]), _encoding(spec)] = range(start, start + _width(spec))
            start += _width(spec)
        return [i for spec in self.columns for i in places[identity(spec["name"]), _encoding(spec)]]

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(map(_width, self.columns)),)

    @property
    def preprocessing(self) -> dict[str, Any]:
        others = {"empty": list(self.empty), "label_type": self.label_type}
        columns = [dict(column) for column in self.columns]
        return {"columns": columns} | {key: value for key, value in others.items() if value}

    @property
    def described(self) -> dict[str, Any]:
        """What `encode` does, for a program without this package."""
        defaults: dict[str, dict[str, Any]] = {
            NUMBER: {"offset": 0, "scale": 1},
            CATEGORY: {"hash": "sha256", "bits": CATEGORY_WIDTH},
        }
        return {"kind": "table", "columns": [defaults[c["kind"]] | dict(c) for c in self.columns]}

    @property
    def names(self) -> list[str]:
        """Of the columns that give inputs, each once."""
        return list(dict.fromkeys(column["name"] for column in self.columns))

    @property
    def all_names(self) -> list[str]:
        """With the empty columns."""
        return sorted([*self.names, *self.empty], key=column_order)

    @property
    def summary(self) -> str:
        """Such as "2 numbers ('x', 'y') and 1 category ('site')"."""
        parts = []
        for kind, plural in (NUMBER, "numbers"), (CATEGORY, "categories"):
            if names := dict.fromkeys(c["name"] for c in self.columns if c["kind"] == kind):
                parts.append(f"{len(names)} {plural if len(names) > 1 else kind} ({quoted(names)})")
        return " and ".join(parts)

    def open(self, source: Path | DataFrame) -> Columns:
        """A path or a DataFrame that has all these columns, and perhaps others."""
        keys = set(map(column_key, self.names))
        exact = {column_key(spec["name"]) for spec in self.columns if spec.get("exact")}
        table = read_sheet(
            source,
            [lambda cells: not keys.isdisjoint(map(column_key, cells))],
            lambda header: names_row(header) or column_key(header) in exact,
        ).table()
        self.headers_in(table)
        return table

    def headers_in(self, table: Columns) -> dict[str, str]:
        """What `table` calls each column. Case and word separators may differ.

        Only the `empty` columns may be absent.
        """
        names = self.all_names
        others = table.by_name.keys() - set(names)
        alike, counts = {column_key(h): h for h in others}, Counter(map(column_key, others))
        found = {}
        for name in names:
            if name in table.by_name:
                found[name] = name
            elif counts.pop(column_key(name), 0) == 1:
                found[name] = alike[column_key(name)]
        if missing := [name for name in self.names if name not in found]:
            raise TceemError(
                f"{table.name} lacks the model's columns {quoted(missing)}. Add them, with empty "
                "cells where a value is unknown."
                + (f" Its other columns are {quoted(sorted(others))}." if others else "")
            )
        table.require_readable(found.values())
        return found

    def encode(self, table: Columns, rows: np.ndarray) -> tuple[Tensor, dict[int, str]]:
        """The inputs (n, d), and by position in `rows` what is wrong with a row, if anything.

        A cell is at fault if no input of its column can take it. It is NaN in those that cannot.
        """
        inputs, start = np.empty((len(rows), *self.shape), dtype=np.float32), 0
        headers = self.headers_in(table)
        unread: dict[str, np.ndarray] = {}
        for spec in self.columns:
            header = headers[spec["name"]]
            block, bad = encoded(spec, table.by_name[header], rows)
            inputs[:, start : start + _width(spec)] = block
            start += _width(spec)
            unread[header] = np.intersect1d(unread[header], bad) if header in unread else bad
        faults: dict[int, str] = {}
        for header, bad in unread.items():
            column = table.by_name[header]
            cells = zip(column.texts(rows[bad]), column.numbers(rows[bad])[1], strict=True)
            for place, (cell, is_text) in zip(bad.tolist(), cells, strict=True):
                faults.setdefault(place, (not_a_number if is_text else _too_large)(header, cell))
        return torch.from_numpy(inputs), faults

    def tensor(self, table: Columns, rows: np.ndarray | None = None) -> Tensor:
        """As `encode`, but a faulty row is an error."""
        rows = np.arange(len(table.lines)) if rows is None else rows
        inputs, faults = self.encode(table, rows)
        if faults:
            raise TceemError(f"{table.place(int(rows[min(faults)]))} {faults[min(faults)]}")
        return inputs


def encoded(spec: ColumnSpec, column: Column, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One input of these rows as float32 (n, width), and the positions of those it cannot take."""
    if spec["kind"] == CATEGORY:
        codes, texts = column.categories(rows, spec.get("exact", False))
        return np.array(list(map(category_code, texts)), np.float32)[codes], rows[:0]
    numbers, is_text = column.numbers(rows)
    numbers = (numbers - spec.get("offset", 0)) / spec.get("scale", 1)
    is_huge = abs(numbers) > LARGEST_INPUT
    numbers[is_huge] = np.nan
    return numbers.astype(np.float32)[:, None], np.flatnonzero(is_text | is_huge)


def _width(spec: ColumnSpec) -> int:
    return CATEGORY_WIDTH if spec["kind"] == CATEGORY else 1


def _encoding(spec: ColumnSpec) -> tuple[str, float, float, bool]:
    return spec["kind"], spec.get("offset", 0), spec.get("scale", 1), spec.get("exact", False)


def _column_identity(formats: Iterable[TableFormat]) -> Callable[[str], str]:
    """Equal for two spellings of a header, unless one table has had both as columns."""
    counts = (Counter(map(column_key, one.all_names)) for one in formats)
    twice = {key for count in counts for key in count if count[key] > 1}
    return lambda name: name if column_key(name) in twice else column_key(name)


def _too_large(header: str, cell: str) -> str:
    return f"has {cell} under {header!r}, which is too large. Correct it, or leave it empty."
