"""What the columns of a table or manifest say about each row, beside its inputs."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from tceem_avalanche.errors import TceemError, unknown_name
from tceem_avalanche.formats.column_roles import ColumnRoles
from tceem_avalanche.formats.names import (
    TEST,
    TRAIN,
    clean_name,
    column_key,
    quoted,
    split_names,
)
from tceem_avalanche.formats.roles import (
    Headers,
    are_splits,
    find_roles,
    flagged_split,
    is_missing,
    plain,
)
from tceem_avalanche.formats.tables.cells import Column
from tceem_avalanche.formats.tables.sheet import Columns

_YES, _NO = {"1", "1.0", "true", "yes", "y", "x"}, {"", "0", "0.0", "false", "no", "n"}
_MOST_SPLITS = 50


@dataclass(frozen=True, eq=False)
class Description:
    #: By role, such as label or weight: the header of its column.
    headers: dict[str, str]
    #: By role but the weight: a clean text for each row, which is empty where none is given.
    cells: dict[str, np.ndarray]
    weights: np.ndarray | None
    #: The headers that were stated as such.
    ignored: list[str]
    categories: list[str]

    def __str__(self) -> str:
        parts = [f"{role.replace('_', ' ')} {header!r}" for role, header in self.headers.items()]
        return ", ".join(parts + [f"ignored {quoted(self.ignored)}"] * bool(self.ignored))


def stated_headers(
    headers: Sequence[str], source: str, roles: ColumnRoles
) -> list[tuple[str, str]]:
    """`roles.stated`, with each header as `headers` spells it."""
    pairs = []
    for keyword, name in roles.stated:
        alike = [header for header in headers if column_key(header) == column_key(name)]
        if name not in headers and len(alike) != 1:
            raise unknown_name(f"column of {source},", name, headers)
        pairs.append((keyword, name if name in headers else alike[0]))
    uses: dict[str, str] = {}
    for keyword, header in pairs:
        if uses.setdefault(header, keyword) != keyword and {uses[header], keyword} not in (
            {"label", "categories"},
            {"domain_column", "subject"},
        ):
            raise TceemError(f"{header!r} is given as {uses[header]} and as {keyword}. Choose one.")
    return pairs


def describe(
    table: Columns,
    roles: ColumnRoles,
    usual: Headers,
    labels: Column | None = None,
    without: Collection[str] = (),
    is_table: bool = True,
) -> Description:
    """Find the column of each role, and check its cells.

    Parameters
    ----------
    roles : what the user states.
    usual : the headers by which the other roles are found.
    labels : the classes, if no column holds them.
    without : the headers that have no role unless it is stated.
    is_table : whether the other columns are inputs.
    """
    stated = stated_headers(list(table.by_name), table.name, roles)
    ignored, categories = ([h for k, h in stated if k == key] for key in ("ignore", "categories"))
    headers = {k.removesuffix("_column"): h for k, h in stated if k not in ("ignore", "categories")}
    if labels is not None and "label" in headers:
        raise TceemError("Give the labels, or name their column with label, but not both.")
    free = [h for h in table.by_name if h not in {*headers.values(), *ignored, *without}]
    if labels is None and "label" not in headers:  # which may be among the categories
        headers |= find_roles(free, table.name, {"label": usual["label"]})
    free = [h for h in free if h not in (*categories, headers.get("label"))]
    if labels is None and "label" not in headers:
        raise TceemError(
            f"{table.name} has no label column, only {quoted(table.by_name)}. Name the column of "
            "classes with --label, or head it 'label'."
        )
    missing = {
        role: patterns for role, patterns in usual.items() if role not in ("label", *headers)
    }
    headers |= find_roles(free, table.name, missing)
    columns = {role: table.by_name[header] for role, header in headers.items()}
    taken = [header for role, header in headers.items() if role != "attack_type"]
    if "split" not in headers and (
        found := _split_column(table, [h for h in free if h not in taken], is_table)
    ):
        if headers.get("attack_type") == found[0]:
            del headers["attack_type"], columns["attack_type"]
        headers["split"], columns["split"] = found
    table.require_readable(headers.values())
    weights = _weights(columns.pop("weight"), table) if "weight" in columns else None
    columns["label"] = columns["label"] if labels is None else labels
    if is_table and headers.get("label") not in categories:
        require_classes(columns["label"], table.name)
    cells = {role: role_cells(role, column, table.place) for role, column in columns.items()}
    in_order = {role: headers[role] for role in usual if role in headers}
    return Description(in_order, cells, weights, ignored, categories)


def require_classes(labels: Column, source: str) -> None:
    """Refuse labels that are measurements or names, unless they are declared as categories."""
    if labels.is_category:
        return
    values, counts = np.unique(labels.values, return_counts=True)
    rows, distinct = len(labels.values), len(values)
    is_many = rows >= 100 and distinct > rows / 2
    if distinct > 5 and not is_many and not labels.has_text:
        numbers = np.unique(labels.numbers()[0])
        numbers = numbers[np.isfinite(numbers)]
        if (numbers % 1).any():
            is_many = distinct > min(20, rows / 2)
        elif distinct > 20:  # classes are numbered without gaps, or else they repeat
            is_many = bool(np.ptp(numbers) > 2 * distinct and (counts == 1).mean() > 0.5)
    if is_many:
        raise TceemError(
            f"{source} has {distinct} different labels in {rows} rows, as a measurement or a name "
            "would. This learns classes, not regression. Group the values into classes; or, if "
            "they are classes, name their column with --categories, or make it a pandas category."
        )


def role_cells(role: str, column: Column, place: Callable[[int], str]) -> np.ndarray:
    """A clean text for each row. `place` names a row for a message."""
    codes, texts = column.coded()
    names = list(map(clean_name, texts))
    splits, has_signs = split_names(names) if role == "split" else {}, "+" in names
    needs_name = role == "label" or (role == "domain" and any(names))
    for code, name in enumerate(names):
        is_absent = is_missing(name) or (name in ("-", "–", "—") and not has_signs)
        if is_absent and needs_name:
            said = f"has the {role} {name!r}, which marks a missing value"
            raise TceemError(
                f"{place(int((codes == code).argmax()))} {said if name else f'has no {role}'}. "
                f"Fill it in, or remove the row.{' If it is a name, spell it out.' * bool(name)}"
            )
        if role == "split" and not is_absent and name not in splits:
            raise TceemError(
                f"{place(int((codes == code).argmax()))} has the split {name!r}. Use train, "
                "validation, test, test-known or test-unknown. If that column is no split, name it "
                "with --categories or --ignore."
            )
        names[code] = "" if is_absent else splits.get(name, name)
    return np.array(names, dtype=object)[codes]


def _weights(column: Column, table: Columns) -> np.ndarray:
    weights = column.numbers()[0]
    if not (is_sound := (weights >= 0) & (weights <= np.finfo(np.float32).max)).all():
        row = int(is_sound.argmin())
        raise TceemError(
            f"{table.place(row)} has the weight {column.texts([row])[0]!r}. Give each row a number "
            "of 0 or more."
        )
    return weights.astype(np.float32)


def _split_column(table: Columns, headers: list[str], is_table: bool) -> tuple[str, Column] | None:
    """The one among `headers` whose values make it the split, and those values as splits."""
    found = [(h, split) for h in headers if (split := _as_split(h, table.by_name[h]))]
    for header, split in found:
        if header != found[0][0] and split.texts() != found[0][1].texts():
            raise TceemError(
                f"In {table.name}, both {found[0][0]!r} and {header!r} look like the split. Head "
                "the right one 'split'."
            )
        if is_table and flagged_split(header) and not plain(header).startswith("is"):
            raise TceemError(
                f"In {table.name}, {header!r} may be an input or the split. Head it "
                f"'is_{plain(header)}' if it is the split, or else name it with --categories."
            )
    return found[0] if found else None


def _as_split(header: str, column: Column) -> Column | None:
    flagged = flagged_split(header)
    if not flagged and not 0 < len(column.distinct or ()) <= _MOST_SPLITS:
        return None
    codes, texts = column.coded()
    if flagged and {text.casefold() for text in texts} <= _YES | _NO:
        other = TEST if flagged == TRAIN else TRAIN
        return Column(codes, [flagged if text.casefold() in _YES else other for text in texts])
    counts = {text: n for text, n in zip(texts, np.bincount(codes).tolist(), strict=True) if text}
    return column if are_splits(header, counts) else None
