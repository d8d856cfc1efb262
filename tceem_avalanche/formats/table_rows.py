"""The rows of a labelled table."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from torch import Tensor

from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.column_roles import ColumnRoles
from tceem_avalanche.formats.description import Description, describe
from tceem_avalanche.formats.input_format import Format, required
from tceem_avalanche.formats.names import alike_names, column_order, numbered, quoted
from tceem_avalanche.formats.roles import HEADERS, plain
from tceem_avalanche.formats.tables.cells import Column
from tceem_avalanche.formats.tables.column_kinds import (
    CATEGORY,
    IDENTIFIER,
    NUMBER,
    Kind,
    kind_of,
    text_among_numbers,
    value_kind,
)
from tceem_avalanche.formats.tables.number_range import offset_and_scale
from tceem_avalanche.formats.tables.sheet import Columns, Sheet
from tceem_avalanche.formats.tables.table_format import ColumnSpec, TableFormat, encoded
from tceem_avalanche.progress import console

#: Equal rows are copies if a table this long would hold fewer twins than this by chance.
_CHANCE_TWINS = 0.05
_TOTALS = "total", "totals", "grandtotal", "sum", "average", "mean"


def read_table(
    sheet: Sheet, roles: ColumnRoles, labels: Column | None = None
) -> tuple[TableRows, Description]:
    """The inputs of `sheet`, and what its other columns say of each row.

    With `labels`, every column is an input but the index, sample_weight and those with `roles`.
    """
    table, sure = sheet.table(), []
    if labels is not None:
        sure = [h for h in table.by_name if h not in sheet.index and plain(h) != "sampleweight"]
    found = describe(table, roles, HEADERS, labels, without=sure)
    names = found.cells["label"]
    if plain(names[-1]) in _TOTALS and (names == names[-1]).sum() == 1:
        raise TceemError(f"{table.place(len(names) - 1)} is a {names[-1]!r} row. Remove it.")
    for header in found.categories:
        table.by_name[header] = replace(table.by_name[header], is_category=True)
    headers = [h for h in table.by_name if h not in (*found.headers.values(), *found.ignored)]
    table.require_readable(headers)
    classes, kinds = numbered(names), {}
    for header in headers:
        if header in sure or header in found.categories:
            kinds[header] = Kind(value_kind(header, table.by_name[header]))
        elif header in sheet.index and _are_distinct(table.by_name[header]):
            kinds[header] = Kind(IDENTIFIER)
        else:
            kinds[header] = kind_of(header, table, classes)
        if kinds[header].name == CATEGORY and table.by_name[header].has_text:
            note_joined(f"categories of {header!r}", table.by_name[header].coded()[1])
    barred = (*found.ignored, found.headers.get("label", ""))
    return TableRows(table, kinds, np.arange(len(names)), barred), found


def note_joined(what: str, names: Iterable[str]) -> None:
    """Say which of `names` are taken for spellings of one, though they may differ, as Aa and aa."""
    if alike := alike_names(names):
        console.print(
            f"Note: among the {what}, case and spelling do not tell apart {quoted(alike)}. "
            "Rename those that differ."
        )


def _are_distinct(column: Column) -> bool:
    return len(np.unique(column.values)) == len(column.values)


@dataclass(frozen=True, eq=False)
class TableRows:
    """The inputs of a `Labelled` that holds rows of a table."""

    noun: ClassVar[str] = "rows"
    table: Columns
    #: Of every column that has no role.
    kinds: dict[str, Kind]
    rows: np.ndarray
    #: The columns that no model may read: the label, and those to ignore.
    barred: tuple[str, ...] = ()

    def place(self, row: int) -> str:
        return self.table.place(self.rows[row])

    def subset(self, rows: np.ndarray) -> TableRows:
        return replace(self, rows=self.rows[rows])

    def copies(self) -> np.ndarray:
        """A number for each row, which its copies share.

        Rows of a few coarse columns are often equal by chance, and those are no copies.
        """
        from pandas import factorize

        specs: list[ColumnSpec] = [
            {"name": h, "kind": self.kinds[h].name, "exact": True} for h in self._inputs
        ]
        numbers = factorize(self.digests(TableFormat(specs), as_given=True))[0]
        twins = np.flatnonzero(np.bincount(numbers)[numbers] > 1)
        chance = np.full(len(twins), float(len(numbers)))
        for spec in specs:
            if not len(twins):
                break
            values = factorize(self._cell_hashes(spec, spec["name"], as_given=True))[0]
            chance *= (np.bincount(values)[values[twins]] - 1) / len(values)
            twins, chance = twins[chance > _CHANCE_TWINS], chance[chance > _CHANCE_TWINS]
        numbers[twins] = len(numbers) + twins
        return factorize(numbers)[0]

    def digests(self, shape: Format, as_given: bool = False) -> np.ndarray:
        """A 64-bit hash of what `shape` reads of each row. `as_given` is as for `Fingerprint`."""
        shape = required(TableFormat, shape)
        headers, hashes = self._headers(shape), np.zeros(len(self.rows), dtype=np.uint64)
        for spec in shape.columns:
            hashes *= np.uint64(1_000_003)
            hashes += self._cell_hashes(spec, headers[spec["name"]], as_given)
        return hashes

    @property
    def _inputs(self) -> list[str]:
        headers = (header for header, kind in self.kinds.items() if kind.is_input)
        return sorted(headers, key=column_order)

    def _cell_hashes(self, spec: ColumnSpec, header: str, as_given: bool) -> np.ndarray:
        from pandas.util import hash_array

        column = self.table.by_name[header]
        if spec["kind"] == CATEGORY:
            codes, texts = column.categories(self.rows, spec.get("exact", False))
            return hash_array(np.array(texts, dtype=object))[codes]
        numbers = column.numbers(self.rows)[0] if as_given else encoded(spec, column, self.rows)[0]
        return hash_array(
            np.where(np.isnan(numbers), np.nan, numbers + 0.0).ravel()
        )  # one NaN, one 0

    def new_format(self, side: int | None, colour: bool, rows: np.ndarray) -> TableFormat:
        """`rows` are those for training."""
        if side:
            raise TceemError("The size is that of images, and this is a table. Leave it out.")
        if doubts := [kind.doubt for kind in self.kinds.values() if kind.doubt]:
            raise TceemError(doubts[0])
        unused = [f"{h!r} ({kind.name})" for h, kind in self.kinds.items() if not kind.is_input]
        if not self._inputs:
            raise TceemError(
                f"{self.table.name} has no input{': not ' * bool(unused)}{', '.join(unused)}. Add "
                "columns of numbers or categories, or a column 'path' that lists images."
            )
        if unused:
            console.print(f"Note: not used as inputs: {', '.join(unused)}.")
        return self._format({header: self.kinds[header].name for header in self._inputs}, rows)

    def completed(self, shape: Format, domains: list[np.ndarray]) -> TableFormat:
        """`shape`, if these rows have its columns and no others."""
        self._headers_for(known := required(TableFormat, shape))
        return known

    def own_format(self, known: TableFormat) -> TableFormat:
        """The format of these rows, for a model that has the format `known`.

        The model says which columns are inputs, which a few rows cannot show. How each is encoded
        follows from these rows alone.
        """
        kinds = {}
        for name, header in self._headers_for(known).items():
            column = self.table.by_name[header]
            earlier = {spec["kind"] for spec in known.columns if spec["name"] == name}
            kinds[header] = value_kind(header, column)
            if not earlier and header in self.kinds and self.kinds[header].doubt:
                raise TceemError(self.kinds[header].doubt)
            if earlier == {NUMBER} and column.has_text and not column.is_category:
                raise TceemError(text_among_numbers(header, self.table))
            if (earlier, kinds[header]) == ({CATEGORY}, NUMBER) and not column.is_empty(self.rows):
                console.print(
                    f"Note: {header!r} is read as a number here, but as a category in earlier "
                    "data. To read it alike, name it with --categories."
                )
        return self._format(kinds, np.arange(len(self.rows)))

    def _headers(self, shape: TableFormat) -> dict[str, str]:
        headers = shape.headers_in(self.table)
        if barred := [headers[name] for name in shape.names if headers[name] in self.barred]:
            raise TceemError(
                f"The model reads {barred[0]!r} as an input, so it cannot be the label or ignored."
            )
        return {name: header for name, header in headers.items() if header not in self.barred}

    def _headers_for(self, known: TableFormat) -> dict[str, str]:
        headers = self._headers(known)
        new = sorted(set(self._inputs) - set(headers.values()))
        # A few rows cannot show that a column is an identifier.
        columns = self.table.by_name
        if new := [h for h in new if self.kinds[h].name == NUMBER or not _are_distinct(columns[h])]:
            raise TceemError(
                f"{self.table.name} has columns that the model lacks: {quoted(new)}. Name them "
                "with --ignore or their role, such as --subject; or learn all domains into a new "
                "model."
            )
        return headers

    def _format(self, kinds: Mapping[str, str], rows: np.ndarray) -> TableFormat:
        rows, headers = self.rows[rows], sorted(kinds, key=column_order)
        specs = {header: _spec(header, kinds[header], self.table, rows) for header in headers}
        if not (columns := [spec for spec in specs.values() if spec]):
            raise TceemError(f"{self.table.name} has no value in any input column. Fill them in.")
        return TableFormat(columns, [h for h in headers if not specs[h]])

    def read(self, shape: Format) -> Tensor:
        return required(TableFormat, shape).tensor(self.table, self.rows)


def _spec(header: str, kind: str, table: Columns, rows: np.ndarray) -> ColumnSpec | None:
    """How these rows of a column are encoded. None if they are all empty."""
    column, spec = table.by_name[header], {"name": header, "kind": kind}
    if kind == CATEGORY:
        texts = column.categories(rows)[1]
        is_exact = texts != column.categories(rows, exact=True)[1]
        return (spec | {"exact": True} if is_exact else spec) if any(texts) else None
    numbers = column.numbers(rows)[0]
    if len(finite := numbers[np.isfinite(numbers)]):
        return spec | offset_and_scale(finite)
    return None if column.is_empty(rows) else spec
