"""CSV manifests: a row for each image."""

import math
from dataclasses import replace
from pathlib import Path
from unicodedata import normalize

from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.images.decoding import holds_image
from tceem_avalanche.formats.records import IMAGE_ENDING, Iris, Record, split_name
from tceem_avalanche.formats.roles import (
    HEADERS,
    checked_roles,
    find_roles,
    is_missing,
    names_label,
    plain,
    split_column,
)
from tceem_avalanche.formats.sheets import Sheet, find_header

MAX_BYTES = 2**30
PATH_HEADERS = ("path", "file|filename|filepath|image|imagepath|imgpath|img|imagefile")
_PLACE = {
    "path": PATH_HEADERS,
    "x": ("x|irisx",),
    "y": ("y|irisy",),
    "radius": ("radius|irisradius|r",),
}
_DESCRIPTION = {
    **HEADERS,
    "domain": (*HEADERS["domain"], "task"),
    "split": (*HEADERS["split"], "set|partition"),
    "attack_type": ("attacktype", "attack|type|pai"),
}
#: With more columns, and no image where the first row says, a file is taken for a table.
_WIDEST_GUESSED = 16
_HEADERLESS = ["split", "label", "path", "x", "y", "radius"]


def names_paths(header: list[str]) -> bool:
    return any(plain(cell) in "|".join(PATH_HEADERS).split("|") for cell in header)


def is_headerless_row(cells: list[str]) -> bool:
    """Either sign is enough: a first row with a slip in it must not pass for a title."""
    if len(cells) < 3 or names_paths(cells):
        return False
    return bool(IMAGE_ENDING.search(cells[2]) or (split_name(cells[0]) and "/" in cells[2]))


def is_manifest(file: Path) -> bool:
    """Whether a CSV file lists images. A table of numbers may name the files behind them."""
    sheet = find_header(file, lambda c: names_paths(c) or is_headerless_row(c) or names_label(c))
    if sheet is None or not names_paths(sheet.header):
        return sheet is not None and not names_label(sheet.header)
    position = find_roles(sheet.header, str(file), {"path": PATH_HEADERS})["path"]
    if plain(sheet.header[position]) == "path" or not (row := next(sheet.rows(), None)):
        return True
    path = (sheet.cells(row[1]) + [""] * position)[position]
    is_likely = not path or (IMAGE_ENDING.search(path) and len(sheet.header) <= _WIDEST_GUESSED)
    return bool(is_likely) or holds_image(_located(file.parent, path))


def read_manifest(file: Path, labelled: bool = True) -> list[Record]:
    """The rows of `file`, with paths taken relative to its folder."""
    sheet = _sheet(file)
    roles = find_roles(sheet.header, str(file), _PLACE | _DESCRIPTION if labelled else _PLACE)
    if labelled and "label" not in roles:
        raise TceemError(f"{file} has no label column. Add one with the header 'label'.")
    width, places, rows = len(sheet.header), [], []
    for number, text in sheet.rows():
        places.append(f"{file.name}, row {number}")
        rows.append((sheet.cells(text) + [""] * width)[:width])
    if not rows:
        raise TceemError(f"{file} lists no images. Add a row for each.")
    columns = list(zip(*rows, strict=True))
    cells = {role: list(columns[position]) for role, position in roles.items()}
    if labelled and "split" not in roles:
        taken = {position for role, position in roles.items() if role != "attack_type"}
        rest = {name: columns[i] for i, name in enumerate(sheet.header) if i not in taken}
        if found := split_column(rest, str(file)):
            cells["split"] = found[1]
            if "attack_type" in roles and sheet.header[roles["attack_type"]] == found[0]:
                del cells["attack_type"]
    described = checked_roles({r: cells[r] for r in _DESCRIPTION if r in cells}, places.__getitem__)
    records = []
    for row, place in enumerate(places):
        if not (path := cells["path"][row]):
            raise TceemError(f"{place} has no path. Fill it in, or remove the row.")
        iris = _iris([cells[n][row] if n in cells else "" for n in ("x", "y", "radius")], place)
        names = {role: column[row] for role, column in described.items()}
        records.append(Record(_located(file.parent, path), **names, iris=iris, row=place))
    return records


def _located(folder: Path, text: str) -> Path:
    """macOS takes an accent and its letter for the same name whether they are joined or not."""
    text = text.replace("\\", "/")
    forms = () if text.isascii() else (text, normalize("NFC", text), normalize("NFD", text))
    return folder / next((form for form in forms if (folder / form).exists()), text)


def _sheet(file: Path) -> Sheet:
    if file.stat().st_size > MAX_BYTES:
        raise TceemError(f"{file} is larger than the limit for a manifest, 1 GiB. Split it.")
    sheet = find_header(file, lambda cells: names_paths(cells) or is_headerless_row(cells))
    if sheet is None:
        raise TceemError(
            f"Found no header in {file}. It needs the columns path and label, and may have domain, "
            "split, subject, attack_type, x, y and radius; or no header and split,label,path."
        )
    if names_paths(sheet.header):
        return sheet
    return replace(sheet, header=_HEADERLESS, skipped=sheet.skipped - 1)


def _iris(values: list[str], row: str) -> Iris | None:
    if all(map(is_missing, values)):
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
