"""How the rows of a table become a model's inputs."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.records import name_key
from tceem_avalanche.formats.tables.column_kinds import CATEGORY, NUMBER, not_a_number
from tceem_avalanche.formats.tables.table_files import Columns, read_columns

CATEGORY_WIDTH = 16
#: The greatest input whose square float32 can hold, with room to add some up.
_LARGEST = 1e17


def column_key(header: str) -> str:
    return re.sub(r"(?<=\w)[ _-]+(?=\w)", " ", name_key(header))


def category_code(text: str) -> np.ndarray:
    """The first bits of the text's SHA-256 as -1 and 1. All 0 for a missing value."""
    bits = np.unpackbits(np.frombuffer(hashlib.sha256(text.encode()).digest(), np.uint8))
    return (2.0 * bits[:CATEGORY_WIDTH] - 1) * bool(text)


@dataclass(frozen=True)
class TableFormat:
    """The input columns in order, each as {"name": ..., "kind": "number" or "category"}.

    A number goes in as it is, and as NaN if it is missing. One that float32 cannot hold has an
    "offset" and a "scale", and goes in as (value - offset) / scale. A category goes in as its
    `category_code`. Nothing else is learned from the data, so later domains may bring new
    categories, and models that were learned apart read a table alike.
    """

    columns: Sequence[Mapping[str, Any]]

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(CATEGORY_WIDTH if c["kind"] == CATEGORY else 1 for c in self.columns),)

    @property
    def preprocessing(self) -> dict[str, Any]:
        return {"columns": [dict(column) for column in self.columns]}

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
        return [column["name"] for column in self.columns]

    def open(self, source: Any) -> Columns:
        """A path or a DataFrame that has all these columns, and perhaps others."""
        keys = set(map(column_key, self.names))
        table = read_columns(source, lambda cells: bool(keys.intersection(map(column_key, cells))))
        self.headers_in(table)
        return table

    def headers_in(self, table: Columns) -> list[str]:
        """What `table` calls each column. Case and word separators may differ."""
        others = table.by_name.keys() - set(self.names)
        alike, counts = {column_key(h): h for h in others}, Counter(map(column_key, others))
        found = {
            name: name if name in table.by_name else alike.pop(column_key(name), None)
            for name in self.names
        }
        missing = [
            n for n, h in found.items() if h is None or (h != n and counts[column_key(n)] > 1)
        ]
        if missing:
            raise TceemError(
                f"{table.name} lacks the model's columns {quoted(missing)}. Add them, with empty "
                "cells where a value is unknown."
                + (f" Its other columns are {quoted(sorted(others))}." if others else "")
            )
        return [header for header in found.values() if header is not None]

    def encode(self, table: Columns, rows: np.ndarray) -> tuple[Tensor, dict[int, str]]:
        """The inputs (n, d), and by position in `rows` what is wrong with a row, if anything."""
        inputs, start = np.empty((*self.shape, len(rows)), dtype=np.float32), 0
        faults: dict[int, str] = {}
        for spec, header in zip(self.columns, self.headers_in(table), strict=True):
            column = table.by_name[header]
            if spec["kind"] == CATEGORY:
                codes, texts = column.categories(rows)
                block = np.array(list(map(category_code, texts)), dtype=np.float32)[codes].T
            else:
                numbers, is_text = column.numbers(rows)
                numbers = (numbers - spec.get("offset", 0)) / spec.get("scale", 1)
                is_huge = abs(numbers) > _LARGEST
                bad = np.flatnonzero(is_text | is_huge)
                for place, cell in zip(bad.tolist(), column.texts(rows[bad]), strict=True):
                    fault = not_a_number if is_text[place] else _too_large
                    faults.setdefault(place, fault(header, cell))
                block = np.where(is_huge, np.nan, numbers)[None]
            inputs[start : start + len(block)] = block
            start += len(block)
        return torch.from_numpy(inputs).T.contiguous(), faults

    def tensor(self, table: Columns, rows: np.ndarray | None = None) -> Tensor:
        """As `encode`, but a faulty row is an error."""
        rows = np.arange(len(table.lines)) if rows is None else rows
        inputs, faults = self.encode(table, rows)
        if faults:
            raise TceemError(f"{table.place(int(rows[min(faults)]))} {faults[min(faults)]}")
        return inputs


def _too_large(header: str, cell: str) -> str:
    return f"has {cell} under {header!r}, which is too large. Correct it, or leave it empty."


def quoted(names: Iterable[str], most: int = 8) -> str:
    names = list(names)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest
