"""Writing files safely: whole or not at all, never over an input, and with text left as text."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tceem_avalanche.errors import TceemError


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


def require_not_among(output: Path, inputs: Iterable[Path]) -> None:
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise TceemError(f"Writing {output} would overwrite an input. Name another file.")


def spreadsheet_text(text: str) -> str:
    """`text` behind an apostrophe if a spreadsheet would take it for a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(tuple("=+-@\t\r\n")) else text
