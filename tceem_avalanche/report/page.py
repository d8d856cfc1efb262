"""Writing the report: one HTML file, with the tables and figures also on their own."""

import base64
import io
import os
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from tceem_avalanche.errors import TceemError, unknown_name
from tceem_avalanche.files import replacing, require_writable
from tceem_avalanche.progress import track
from tceem_avalanche.report import accuracy_figures, error_figures
from tceem_avalanche.report.canvas import style
from tceem_avalanche.report.formats import Table, to_latex, to_markdown
from tceem_avalanche.report.leaderboard import DEFAULT_COLUMNS, leaderboard, summary
from tceem_avalanche.report.tables import Runs, Spread, by_stream, pad_tables
from tceem_avalanche.results.outputs import FIGURE, REPORT, require_folder_writable
from tceem_avalanche.results.store import Record, Store

_SECTIONS: dict[str, list[Callable[[Runs], Figure | None]]] = {
    "Accuracy": [
        accuracy_figures.along_stream,
        accuracy_figures.matrices,
        accuracy_figures.against_time,
        accuracy_figures.against_memory,
        accuracy_figures.det,
        accuracy_figures.roc,
    ],
    "Where the errors come from": [
        error_figures.error_sources,
        error_figures.routing_confusion,
        error_figures.membership,
        error_figures.risk_coverage,
        error_figures.reliability,
    ],
}


def write_report(
    out: str | os.PathLike[str],
    columns: Sequence[str] = DEFAULT_COLUMNS,
    spread: Spread = "interval",
    *,
    against: str | None = None,
    methods: Sequence[str] = (),
    force: bool = False,
) -> Path:
    """Write report.html, tables.md, tables.tex, summary.tex and figures/*.pdf in `out`.

    Parameters
    ----------
    columns : those of the leaderboards.
    spread : what ± stands for.
    against : the method with which the p-values compare; by default the best baseline.
    methods : the rows to show, by their names in the tables; by default all.
    force : let these files replace others than an earlier report's.
    """
    folder = Path(out)
    records = [record for record in Store(folder).current() if not record["is_trial"]]
    if not records:
        raise TceemError(f"There are no results in {folder}. Run tceem bench --out {folder} first.")
    records = _chosen(records, methods, against)
    require_folder_writable(folder, REPORT, force=force)
    overview = summary(by_stream(records), spread, methods)
    streams = [
        {
            "table": leaderboard(name, runs, columns, spread, against),
            "sections": _figures(runs, folder, f"{number}-{name}", force),
        }
        for number, (name, runs) in enumerate(track(by_stream(records).items(), "Drawing"), 1)
    ]
    attack_tables = pad_tables(records)
    tables: list[Any] = [*(stream["table"] for stream in streams), *attack_tables]
    overviews = [overview] if len(streams) > 1 else []
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
    page = environment.get_template("report.html.jinja").render(
        overviews=overviews,
        streams=streams,
        attack_tables=attack_tables,
        failures=[record for record in records if record.get("error")],
        settings=_settings(records),
    )
    texts = {
        "tables.md": "\n".join(map(to_markdown, overviews + tables)),
        "tables.tex": to_latex(tables),
        "summary.tex": to_latex([overview]),
        "report.html": page,
    }
    for name, text in texts.items():
        with replacing(folder / name) as temporary:
            temporary.write_text(text, encoding="utf-8")
    return folder / "report.html"


def _chosen(records: list[Record], methods: Sequence[str], against: str | None) -> list[Record]:
    """The runs of `methods`, and of the method that they are compared with."""
    known, wanted = {record["method"] for record in records}, {*methods, *filter(None, [against])}
    if unknown := wanted - known:
        raise unknown_name("method in these results", min(unknown), known)
    return [record for record in records if not methods or record["method"] in wanted]


def _figures(runs: Runs, folder: Path, name: str, force: bool) -> dict[str, list[dict[str, str]]]:
    stem = re.sub(r"[^\w-]+", "-", name)[:60]
    sections: dict[str, list[dict[str, str]]] = {section: [] for section in _SECTIONS}
    with style(), warnings.catch_warnings():
        # Names in scripts that the font lacks are still right in the tables.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for section, drawers in _SECTIONS.items():
            for draw in drawers:
                if (figure := draw(runs)) is None:
                    continue
                figure.savefig(image := io.BytesIO(), format="svg")
                figure.set_layout_engine("none")  # laid out already
                file = folder / "figures" / f"{stem}-{draw.__name__}.pdf"
                require_writable(file, FIGURE, force=force)
                with replacing(file) as temporary:
                    figure.savefig(temporary, format="pdf")
                data = base64.b64encode(image.getvalue()).decode()
                sections[section].append({"caption": draw.__doc__ or "", "svg": data})
    return sections


def _settings(records: list[Record]) -> Table:
    rows = {}
    for record in records:
        if not record.get("error"):
            hardware = record["hardware"]
            rows[record["stream"], record["method"]] = [
                _training(record["training"]) if record["training"] else "no gradient steps",
                ", ".join(f"{key}={value}" for key, value in record["grid_point"].items()),
                f"{hardware['processor']}, {hardware['threads']} threads, {hardware['device']}",
                ", ".join(f"{n} {hardware['versions'][n]}" for n in ("tceem-avalanche", "torch")),
            ]
    header = ["Stream", "Method", "Training", "Chosen on validation", "Hardware", "Versions"]
    body = [[*key, *cells] for key, cells in rows.items()]
    return Table("Settings", header, body, text_columns=tuple(range(len(header))))


def _training(training: dict[str, Any]) -> str:
    epochs = "/".join(map(str, dict.fromkeys(training["epochs"])))
    more = [
        f"{name} {training[name]}"
        for name in ("weight_decay", "schedule", "augment")
        if training.get(name) not in (None, "constant", "none")
    ]
    return ", ".join(
        ["{optimizer} {lr:g}, batch {batch}".format(**training), f"{epochs} epochs", *more]
    )
