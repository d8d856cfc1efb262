"""Manifests: a row for each image, in a file or a DataFrame."""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING
from unicodedata import normalize

import numpy as np

from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.column_roles import UNSTATED, ColumnRoles
from tceem_avalanche.formats.description import Description, describe, stated_headers
from tceem_avalanche.formats.images.decoding import holds_image
from tceem_avalanche.formats.images.entry import ImageEntry, Iris, is_content
from tceem_avalanche.formats.names import IMAGE_ENDING, column_key, split_name
from tceem_avalanche.formats.roles import HEADERS, find_roles, names_label, names_row, plain
from tceem_avalanche.formats.tables.cells import Column
from tceem_avalanche.formats.tables.csv_files import Header
from tceem_avalanche.formats.tables.sheet import Columns, Sheet
from tceem_avalanche.formats.tables.table_files import read_sheet

if TYPE_CHECKING:
    from pandas import DataFrame

_PATH = {"path": ("path", "file|filename|filepath|image|imagepath|imgpath|img|imagefile")}
_IRIS = {"x": ("x|irisx",), "y": ("y|irisy",), "radius": ("radius|irisradius|r",)}
_DESCRIPTION = {**HEADERS, "attack_type": ("attacktype", "attack|type|pai")}
#: With more columns, rows that name an image are taken for a table of its features.
_WIDEST_GUESSED = 16
_HEADERLESS = ["split", "label", "path", "x", "y", "radius"]


def open_rows(source: Path | DataFrame, roles: ColumnRoles = UNSTATED) -> Sheet:
    """A file or DataFrame that may be a manifest or a table."""
    stated = {column_key(header) for _, header in roles.stated}

    def has_label(cells: list[str]) -> bool:
        if roles.label is not None:
            return len(cells) > 1 and column_key(str(roles.label)) in map(column_key, cells)
        return names_label(cells) and not _is_headerless_row(cells)

    def amended(header: Header) -> Header:
        if not _is_headerless_row(header.names):
            return header
        return replace(header, names=_HEADERLESS, skipped=header.skipped - 1)

    def as_text(header: str) -> bool:
        return column_key(header) in stated or names_row(header) or _names_paths([header])

    tests = has_label, _names_paths, lambda c: _is_headerless_row(c) or (len(c) > 2 and all(c))
    return read_sheet(source, tests, as_text, amended)


def _names_paths(header: list[str]) -> bool:
    return any(plain(cell) in "|".join(_PATH["path"]).split("|") for cell in header)


def _is_headerless_row(cells: list[str]) -> bool:
    """Either sign is enough: a first row with a slip in it must not pass for a title."""
    if len(cells) < 3 or _names_paths(cells):
        return False
    return bool(IMAGE_ENDING.search(cells[2]) or (split_name(cells[0]) and "/" in cells[2]))


def image_column(sheet: Sheet, roles: ColumnRoles = UNSTATED, is_sure: bool = False) -> str | None:
    """The header of the column that lists images, if `sheet` is a manifest and not a table.

    A table of numbers may name the files behind them. `is_sure` rules that out.
    """
    taken = {header for _, header in stated_headers(sheet.headers, sheet.name, roles)}
    first = {
        header: _cell(series.iloc[0]) if len(series) else ""
        for header, (_, series) in zip(sheet.headers, sheet.frame.items(), strict=True)
        if header not in taken and not IMAGE_ENDING.search(header)
    }
    usual = find_roles(list(first), sheet.name, _PATH).get("path")
    described = find_roles(list(first), sheet.name, _DESCRIPTION).values()
    is_narrow = len(sheet.headers) <= _WIDEST_GUESSED
    is_sure |= len(first.keys() - described) == 1

    def is_image(header: str, must_exist: bool) -> bool:
        if not isinstance(cell := first[header], str):
            return True
        is_named = bool(IMAGE_ENDING.search(cell))
        return (is_named and not must_exist) or holds_image(_located(sheet.folder, cell))

    if usual and sheet.is_text:
        is_plain = plain(usual) == "path" or not first[usual]
        if is_plain or is_image(usual, not (is_narrow or is_sure)):
            return usual
    if is_narrow or is_sure:
        found = [header for header in first if is_image(header, must_exist=not is_sure)]
        if len(found) > 1 and usual not in found:
            raise TceemError(
                f"In {sheet.name}, both {found[0]!r} and {found[1]!r} list images. Head the right "
                "one 'path'."
            )
        return usual if usual in found else next(iter(found), None)
    return None


def _cell(value: object) -> object:
    """An image in memory, or the text of a path. That is empty for any other value."""
    if isinstance(value, str | os.PathLike):
        return str(os.fspath(value)).strip()
    return value if is_content(value) else ""


def read_manifest(source: Path | DataFrame, labelled: bool = True) -> list[ImageEntry]:
    """The images that `source` lists. Paths are relative to its folder, or to the working one."""
    sheet = open_rows(source)
    if (header := image_column(sheet, is_sure=True)) is None:
        raise TceemError(
            f"{sheet.name} has no column 'path', nor another that lists images. Add one."
        )
    if labelled:
        return labelled_entries(sheet, header)[0]
    return _entries(sheet, sheet.columns(), header, ())


def labelled_entries(
    sheet: Sheet, header: str, roles: ColumnRoles = UNSTATED, labels: Column | None = None
) -> tuple[list[ImageEntry], Description]:
    """The images in the column `header`, and what the other columns, or `labels`, say of them."""
    table = sheet.columns()
    found = describe(table, roles, _DESCRIPTION, labels, without=[header], is_table=False)
    entries = _entries(sheet, table, header, [*found.headers.values(), *found.ignored])
    if set(found.categories) - {found.headers.get("label")}:
        raise TceemError(f"{sheet.name} lists images, which have no categories. Leave them out.")
    return [
        replace(entry, **{role: cells[row] for role, cells in found.cells.items()})
        for row, entry in enumerate(entries)
    ], found


def _entries(sheet: Sheet, table: Columns, header: str, taken: Collection[str]) -> list[ImageEntry]:
    if not len(sheet.lines):
        raise TceemError(f"{sheet.name} lists no images. Add a row for each.")
    irises, entries = _irises(table, [h for h in table.by_name if h not in taken]), []
    for row, value in enumerate(sheet.frame.iloc[:, sheet.headers.index(header)]):
        place = table.place(row)
        if is_content(value):
            entries.append(ImageEntry(Path(header), iris=irises[row], row=place, content=value))
        elif text := str(_cell(value)):
            entries.append(ImageEntry(_located(sheet.folder, text), iris=irises[row], row=place))
        else:
            raise TceemError(f"{place} has no path. Fill it in, or remove the row.")
    return entries


def _located(folder: Path, text: str) -> Path:
    """macOS takes an accent and its letter for the same name whether they are joined or not."""
    text = text.replace("\\", "/")
    forms = () if text.isascii() else (text, normalize("NFC", text), normalize("NFD", text))
    return folder / next((form for form in forms if os.path.exists(folder / form)), text)


def _irises(table: Columns, headers: list[str]) -> list[Iris | None]:
    roles, absent = (
        find_roles(headers, table.name, _IRIS),
        Column(np.full(len(table.lines), np.nan)),
    )
    columns = [table.by_name[roles[name]] if name in roles else absent for name in _IRIS]
    values, is_text = (
        np.column_stack(part) for part in zip(*(c.numbers() for c in columns), strict=True)
    )
    is_absent = (np.isnan(values) & ~is_text).all(1)
    is_sound = np.isfinite(values).all(1) & (values[:, 2] > 0)
    if not (is_absent | is_sound).all():
        row = int((is_absent | is_sound).argmin())
        given = [column.texts([row])[0] for column in columns]
        raise TceemError(
            f"{table.place(row)} has the iris x, y and radius {given}. Give three numbers in "
            "pixels, or none."
        )
    return [tuple(iris) if ok else None for iris, ok in zip(values.tolist(), is_sound, strict=True)]
