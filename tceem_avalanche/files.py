"""Writing files safely: whole or not at all, never over an input, and with text left as text."""

import mmap
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TextIO

from tceem_avalanche.errors import TceemError

# Control codes, overrides of the writing direction, and bytes of a file name that are not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SIGNED_NUMBER = re.compile(r"[+-]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")

type FilePath = str | os.PathLike[str]


class OutputKind(NamedTuple):
    """One kind of file that a command writes."""

    #: Completes "... is not".
    name: str
    #: A regular expression that is found in every such file, and is unlikely in any other.
    mark: bytes

    @classmethod
    def page(cls, name: str, title: str) -> OutputKind:
        """The kind of our HTML pages that have this `title`."""
        return cls(name, rf"\A<!doctype html>[\s\S]{{,9999}}<body>\s*<h1>{title}</h1>".encode())


PREDICTIONS = OutputKind(
    "a file of predictions", rb"\A(path|row),[^\n]{,9999}?label,confidence,domain,abstained,"
)
# The mark is a key of the metadata, as protobuf writes it.
ONNX_EXPORT = OutputKind("an exported model", rb"\x0a\x0atask_names\x12")
EVALUATION_JSON = OutputKind("an evaluation's JSON", rb'\A\{\s*"overall": \{\s*"samples":')
EVALUATION_PAGE = OutputKind.page("an evaluation's page", "Evaluation")
DRIFT_JSON = OutputKind("the JSON of a drift check", rb'\A\{\s*"has_drifted": \w+,\s*"p_values":')
DRIFT_PAGE = OutputKind.page("the page of a drift check", "Drift")


def require_writable(
    output: Path, kind: OutputKind | None, inputs: Iterable[Path] = (), force: bool = False
) -> None:
    """The rule for every output of every command. Apply it before the work starts.

    An output may replace an earlier one of its own kind, and never an input. It replaces a model
    or any other file only with `force`. An empty file, a pipe or a device has nothing to lose.

    Parameters
    ----------
    output : the file that is about to be written.
    kind : what it will be. None is for a model, which is never replaced unasked.
    inputs : the files that the command reads.
    force : whether the user has allowed it to replace a file of another kind.
    """
    if output.is_dir():
        raise TceemError(f"{output} is a folder. Name a file to write.")
    if not output.is_file():
        return
    if any(path.exists() and output.samefile(path) for path in inputs):
        raise TceemError(f"Writing {output} would overwrite an input. Name another file.")
    if force or not output.stat().st_size or (kind and has_mark(output, kind.mark)):
        return
    raise TceemError(
        f"{output} exists{f', and is not {kind.name}' if kind else ''}. Name another file, or "
        "replace it with --force (in Python, force=True)."
    )


def has_mark(file: Path, mark: bytes) -> bool:
    """Whether the regular expression `mark` is found in `file`, which may be of any size."""
    if not file.stat().st_size:
        return False
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as view:
        return re.search(mark, view) is not None


@contextmanager
def writing_text(path: Path) -> Iterator[TextIO]:
    """An open file in UTF-8, whose text takes the place of `path` if the block ends well."""
    if path.exists() and not path.is_file():  # a pipe or a device, which must not be replaced
        with path.open("w", encoding="utf-8", newline="") as file:
            yield file
    else:
        with replacing(path) as part, part.open("w", encoding="utf-8", newline="") as file:
            yield file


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


def located(path: FilePath) -> Path:
    """`path`, or the model's file in it if it is a folder."""
    return Path(path, "ensemble.safetensors") if Path(path).is_dir() else Path(path)


def require_model(file: Path) -> None:
    if not file.is_file():
        raise TceemError(f"There is no model at {file}. Check the path.")


def spreadsheet_text(text: str) -> str:
    """`text` behind an apostrophe if a spreadsheet would take it for a formula."""
    is_formula = text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n"))
    is_plain = text in ("+", "-") or _SIGNED_NUMBER.fullmatch(text)
    return f"'{text}" if is_formula and not is_plain else text


def printable(text: str) -> str:
    """`text` on one line, with escapes for what a terminal would obey or UTF-8 cannot hold."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1].replace("udc", "x"), text)
