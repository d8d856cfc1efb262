"""The files that ``bench`` and ``report`` write into a results folder, which may hold others."""

from collections.abc import Sequence
from pathlib import Path

from tceem_avalanche.errors import TceemError
from tceem_avalanche.files import OutputKind, require_writable

_TABLE = OutputKind("a table of runs", rb"\Astream,method,seed,")
_LATEX = OutputKind(
    "a benchmark's tables", rb"\A\\begin\{table\}\s+\\caption[\s\S]*?\\toprule\s+Method &"
)
#: By name. The files in runs/ and logs/ are named by digests of their own.
TABLES = dict.fromkeys(["results.csv", "tuning.csv", "pad.csv"], _TABLE)
REPORT = {
    "report.html": OutputKind.page("a benchmark's report", "Continual learning benchmark"),
    "tables.md": OutputKind("a benchmark's tables", rb"\A### [^\n]*\s+\| Method \|"),
    "tables.tex": _LATEX,
    "summary.tex": _LATEX,
}
FIGURE = OutputKind("a benchmark's figure", rb"/Creator \(Matplotlib")


def require_folder_writable(
    folder: Path, files: dict[str, OutputKind], inputs: Sequence[Path] = (), force: bool = False
) -> None:
    """Apply `require_writable` to each of the `files` in `folder`, such as `TABLES` or `REPORT`."""
    if folder.exists() and not folder.is_dir():
        raise TceemError(f"{folder} is a file, but results go into a folder. Name another.")
    for name, kind in files.items():
        require_writable(folder / name, kind, inputs, force)
