"""Writing files safely: whole or not at all, never over an input, and with text left as text."""

import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tceem_avalanche.errors import TceemError

# Control codes, overrides of the writing direction, and bytes of a file name that are not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SIGNED_NUMBER = re.compile(r"[+-]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path, whose file takes the place of `path` if the block ends well."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    # A folder, so that it also holds any file that a library writes on the way.
    folder = path.with_name(f".{path.name}.{secrets.token_hex(8)}.part")
    folder.mkdir()
    temporary = folder / path.name
    try:
        yield temporary
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())
        if path.exists():  # a private file stays private
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def remove_leftovers(path: Path) -> None:
    """Delete what writers of `path` left behind when they were killed."""
    path = path.resolve()
    for entry in path.parent.glob(".*.part"):
        if entry.name[1:-22] == path.name:
            shutil.rmtree(entry, ignore_errors=True)
            entry.unlink(missing_ok=True)


def located(path: str | os.PathLike[str]) -> Path:
    """`path`, or the model's file in it if it is a folder."""
    return Path(path, "ensemble.safetensors") if Path(path).is_dir() else Path(path)


def require_model(file: Path) -> None:
    if not file.is_file():
        raise TceemError(f"There is no model at {file}. Check the path.")


def require_not_among(output: Path, inputs: Iterable[Path]) -> None:
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise TceemError(f"Writing {output} would overwrite an input. Name another file.")


def spreadsheet_text(text: str) -> str:
    """`text` behind an apostrophe if a spreadsheet would take it for a formula."""
    is_formula = text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n"))
    is_plain = text in ("+", "-") or _SIGNED_NUMBER.fullmatch(text)
    return f"'{text}" if is_formula and not is_plain else text


def printable(text: str) -> str:
    """`text` on one line, with escapes for what a terminal would obey or UTF-8 cannot hold."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1].replace("udc", "x"), text)
