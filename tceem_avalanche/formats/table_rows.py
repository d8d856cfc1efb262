"""The rows of a labelled table."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.input_format import Format, required
from tceem_avalanche.formats.records import numbered
from tceem_avalanche.formats.roles import (
    checked_roles,
    find_roles,
    flagged_split,
    names_identifier,
    names_label,
    plain,
    split_column,
)
from tceem_avalanche.formats.tables.cells import Column
from tceem_avalanche.formats.tables.column_kinds import CATEGORY, NUMBER, Kind, kind_of, value_kind
from tceem_avalanche.formats.tables.number_range import offset_and_scale
from tceem_avalanche.formats.tables.table_files import Columns, read_columns
from tceem_avalanche.formats.tables.table_format import (
    ColumnSpec,
    TableFormat,
    column_order,
    encoded,
    quoted,
)
from tceem_avalanche.progress import console

#: Equal rows are copies if a table this long would hold fewer twins than this by chance.
_CHANCE_TWINS = 0.05
_TOTALS = "total", "totals", "grandtotal", "sum", "average", "mean"


def read_table(source: Any) -> tuple[TableRows, dict[str, list[str]]]:
    """The inputs of a file or DataFrame, and the cells of its label, domain, split and subject."""
    table = read_columns(source, names_label)
    headers = list(table.by_name)
    roles = {role: headers[i] for role, i in find_roles(headers, table.name).items()}
    if "label" not in roles:
        raise TceemError(
            f"{table.name} has no label column, only {quoted(headers)}. Head the column of "
            "classes 'label'."
        )
    cells = {role: table.by_name[header].texts() for role, header in roles.items()}
    rest = {header: table.by_name[header] for header in headers if header not in roles.values()}
    if "split" not in roles and (found := _split(rest, table.name)):
        cells["split"] = found[1]
        del rest[found[0]]
    described = checked_roles(cells, table.place)
    labels = numbered(described["label"])
    if len(labels) >= 100 and labels.max() > len(labels) / 2:
        raise TceemError(
            f"In {table.name}, most rows have a label of their own. A label is a class, not a "
            "quantity or a name. Group the values into classes."
        )
    if plain(last := described["label"][-1]) in _TOTALS and (labels == labels[-1]).sum() == 1:
        raise TceemError(f"{table.place(len(labels) - 1)} is a {last!r} row. Remove it.")
    kinds = {header: kind_of(header, table, labels) for header in rest}
    return TableRows(table, kinds, np.arange(len(labels))), described


def _split(columns: Mapping[str, Column], source: str) -> tuple[str, list[str]] | None:
    """Among measurements, a column of 0 and 1 is the split only if it is headed like is_test."""

    def may_be_split(header: str, column: Column) -> bool:
        if names_identifier(header):
            return False
        if not column.numbers()[1].any() or (column.distinct and flagged_split(header)):
            name = plain(header)
            is_flag = name.startswith("is") or name in ("train", "test", "holdout")
            return is_flag and bool(flagged_split(header))
        return True

    found = split_column({h: c.texts() for h, c in columns.items() if may_be_split(h, c)}, source)
    if found and flagged_split(found[0]) and not plain(found[0]).startswith("is"):
        raise TceemError(
            f"In {source}, {found[0]!r} may be an input or the split. Head it "
            f"'is_{plain(found[0])}' if it is the split, or else by what it measures."
        )
    return found


@dataclass(frozen=True, eq=False)
class TableRows:
    """The inputs of a `Labelled` that holds rows of a table."""

    noun: ClassVar[str] = "rows"
    table: Columns
    #: Of every column that is not the label, domain, split or subject.
    kinds: dict[str, Kind]
    rows: np.ndarray

    def place(self, row: int) -> str:
        return self.table.place(self.rows[row])

    def subset(self, rows: np.ndarray) -> TableRows:
        return replace(self, rows=self.rows[rows])

    def copies(self) -> np.ndarray:
        """A number for each row, which its copies share.

        Rows of a few coarse columns are often equal by chance, and those are no copies.
        """
        from pandas import factorize

        specs = [{"name": header, "kind": self.kinds[header].name} for header in self._inputs]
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
        headers, hashes = shape.headers_in(self.table), np.zeros(len(self.rows), dtype=np.uint64)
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
            codes, texts = column.categories(self.rows)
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
            if not earlier and (doubt := self.kinds[header].doubt):
                raise TceemError(doubt)
            if earlier == {NUMBER} and column.numbers(self.rows)[1].any():
                kinds[header] = NUMBER  # so that reading names the cell that holds text
        return self._format(kinds, np.arange(len(self.rows)))

    def _headers_for(self, known: TableFormat) -> dict[str, str]:
        headers = known.headers_in(self.table)
        new = sorted(set(self._inputs) - set(headers.values()))
        # A few rows cannot show that a column is an identifier.
        if new := [h for h in new if self.kinds[h].name == NUMBER or self._repeats(h)]:
            raise TceemError(
                f"{self.table.name} has columns that the model lacks: {quoted(new)}. Remove them, "
                "or learn all domains into a new model."
            )
        return headers

    def _repeats(self, header: str) -> bool:
        return len(np.unique(self.table.by_name[header].values)) < len(self.table.lines)

    def _format(self, kinds: Mapping[str, str], rows: np.ndarray) -> TableFormat:
        columns: list[ColumnSpec] = []
        empty, rows = [], self.rows[rows]
        for header in sorted(kinds, key=column_order):
            numbers, is_text = self.table.by_name[header].numbers(rows)
            finite = numbers[np.isfinite(numbers)]
            if np.isnan(numbers).all() and not is_text.any():
                empty.append(header)
            elif kinds[header] == CATEGORY or not len(finite):
                columns.append({"name": header, "kind": kinds[header]})
            else:
                columns.append({"name": header, "kind": NUMBER, **offset_and_scale(finite)})
        if not columns:
            raise TceemError(f"{self.table.name} has no value in any input column. Fill them in.")
        return TableFormat(columns, empty)

    def read(self, shape: Format) -> Tensor:
        return required(TableFormat, shape).tensor(self.table, self.rows)
