"""CSV manifests, as people and spreadsheets write them."""

import csv
import io
import math
from pathlib import Path

from tceem_avalanche.data.records import IMAGE_SUFFIXES, Iris, Record, split_name, words
from tceem_avalanche.errors import TceemError

MAX_BYTES = 2**30
_COLUMNS = {
    "path": "path file filename filepath image imagepath imgpath img imagefile",
    "label": "label class classname target",
    "domain": "domain task",
    "split": "split set partition",
    "subject": "subject subjectid",
    "attack_type": "attacktype attack type pai",
    "x": "x irisx",
    "y": "y irisy",
    "radius": "radius irisradius r",
}
_HEADERLESS = ("split", "label", "path", "x", "y", "radius")
_NAMES = {alias: column for column, aliases in _COLUMNS.items() for alias in aliases.split()}
_SEARCHED_ROWS = 30


def read_manifest(file: Path, labelled: bool = True) -> list[Record]:
    """The rows of `file`, with paths taken relative to its folder."""
    if file.stat().st_size > MAX_BYTES:
        raise TceemError(f"{file} is larger than the limit for a manifest, 1 GiB. Split it.")
    try:
        columns, rows = _table(file.read_text(encoding="utf-8-sig"), file)
    except (UnicodeDecodeError, csv.Error) as error:
        raise TceemError(f"Cannot read {file} ({error}). Save it as CSV in UTF-8.") from None
    if labelled and "label" not in columns:
        raise TceemError(f"{file} has no label column. Add one with the header 'label'.")
    records = [
        _record(dict(zip(columns, cells, strict=False)), file, number, labelled)
        for number, cells in rows
    ]
    if not records:
        raise TceemError(f"{file} lists no images. Add a row for each.")
    return records


def _table(text: str, file: Path) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The column names, and the numbered rows that hold data."""
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
        rows = (row for row in rows if any(row[1]) and not _is_comment(row[1]))
        for _, (number, cells) in zip(range(_SEARCHED_ROWS), rows, strict=False):
            names = [_NAMES.get("".join(words(cell)), "") for cell in cells]
            if "path" in names:
                if twice := {name for name in names if name and names.count(name) > 1}:
                    raise TceemError(f"{file} has two columns for {twice.pop()}. Remove one.")
                data = [row for row in rows if row[1] != cells]
                return names, _no_wider_than(len(names), data, file)
            if _is_headerless_row(cells):
                return list(_HEADERLESS), _no_wider_than(6, [(number, cells), *rows], file)
    raise TceemError(
        f"Found no header in {file}. It needs the columns path and label, and may have domain, "
        "split, subject, attack_type, x, y and radius; or no header and split,label,path."
    )


def _is_headerless_row(cells: list[str]) -> bool:
    """Either sign is enough: a first row with a slip in it must not pass for a title."""
    if len(cells) < 3 or not cells[2]:
        return False
    return bool(split_name(cells[0])) or Path(cells[2]).suffix.lower() in IMAGE_SUFFIXES


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#") and not any(cells[1:])


def _no_wider_than(
    width: int, rows: list[tuple[int, list[str]]], file: Path
) -> list[tuple[int, list[str]]]:
    for number, cells in rows:
        if any(cells[width:]):
            raise TceemError(
                f"{file.name}, row {number} has more than {width} cells. Put a value that holds "
                "the separator in double quotes."
            )
    return rows


def _record(cells: dict[str, str], file: Path, number: int, labelled: bool) -> Record:
    row = f"{file.name}, row {number}"
    for required in ("path", "label") if labelled else ("path",):
        if not cells.get(required):
            raise TceemError(f"{row} has no {required}. Fill it in, or remove the row.")
    split = split_name(cells["split"]) if cells.get("split") and labelled else ""
    if split is None:
        raise TceemError(
            f"{row} has the split {cells['split']!r}. Use train, validation, test, test-known or "
            "test-unknown."
        )
    label, domain, subject, kind = (
        cells.get(name, "") for name in ("label", "domain", "subject", "attack_type")
    )
    path = file.parent / cells["path"].replace("\\", "/")
    return Record(path, label, domain, split, subject, kind, _iris(cells, row), row)


def _iris(cells: dict[str, str], row: str) -> Iris | None:
    values = [cells.get(name, "") for name in ("x", "y", "radius")]
    if not any(values):
        return None
    try:
        x, y, radius = (float(value.replace(",", ".")) for value in values)
    except ValueError:
        x = y = radius = math.nan
    if not (radius > 0 and math.isfinite(x + y + radius)):
        raise TceemError(
            f"{row} has the iris x, y and radius {values}. Give three numbers in pixels, or none."
        )
    return x, y, radius
