"""The leaderboard and the attack-detection tables, as text cells."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from tceem_avalanche.report.statistics import half_interval, paired_p_value
from tceem_avalanche.results.store import Record
from tceem_avalanche.results.table import pad_frame

#: Each method's finished runs on one stream.
Runs: TypeAlias = dict[str, list[Record]]
_REGULARISERS = ("ewc", "online-ewc", "si", "mas", "lwf")


@dataclass
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    #: The columns that hold words; the others hold numbers.
    text_columns: tuple[int, ...] = (0,)


def by_stream(records: list[Record]) -> dict[str, Runs]:
    streams: dict[str, Runs] = {}
    for record in records:
        if not record["is_trial"] and not record.get("error"):
            streams.setdefault(record["stream"], {}).setdefault(record["method"], []).append(record)
    return streams


def mean(runs: list[Record], name: str) -> float | None:
    values = np.array([run.get(name) for run in runs], dtype=float)
    return None if np.isnan(values).any() else float(values.mean())


def _marks(runs: Iterable[Record]) -> str:
    """What a reader must know about the data behind these runs."""
    marks = set()
    for run in runs:
        marks.update(["synthetic data"] * run["synthetic"])
        marks.update(["validation split"] * (run["config"]["split"] == "validation"))
    return f" ({', '.join(sorted(marks))})" if marks else ""


def stream_title(stream: str, runs: Runs) -> str:
    return stream + _marks(next(iter(runs.values())))


def accuracy_cell(runs: list[Record]) -> str:
    values = [100 * run["accuracy"] for run in runs]
    half = half_interval(values)
    return f"{np.mean(values):.2f}" + ("" if half is None else f" ± {half:.2f}")


def leaderboard(stream: str, runs: Runs) -> Table:
    by_seed = {name: {r["seed"]: r["accuracy"] for r in own} for name, own in runs.items()}
    ranked = sorted(runs, key=lambda name: -(mean(runs[name], "accuracy") or 0))
    # Joint training sees the whole stream at once: it is a ceiling, not a rival.
    rivals = [
        n for n in ranked if runs[n][0]["is_baseline"] and "look-ahead" not in runs[n][0]["needs"]
    ]
    rows = []
    for name in ranked:
        own = runs[name]
        p = paired_p_value(by_seed[name], by_seed[rivals[0]]) if rivals else None
        retained = mean(own, "retained_bytes") or 0
        shares = (mean(own, key) for key in ("bwt", "forward_transfer", "routing_error"))
        rows.append(
            [
                name,
                accuracy_cell(own),
                "" if p is None else f"{p:.2g}",
                *(_number(share, 100, 2) for share in shares),
                _number(mean(own, "seconds"), 1, 1),
                _number(retained, 1e-6, 1 if retained >= 1e6 else 3),
                str(len(own)),
                ", ".join(own[0]["needs"]),
            ]
        )
    header = [
        "Method",
        "Accuracy %",
        "p",
        "BWT",
        "FWT",
        "Routing error %",
        "Seconds",
        "Retained MB",
    ]
    notes = []
    if any(len(own) > 1 for own in runs.values()):
        notes.append("± is the 95% interval over seeds.")
        notes += [f"p is a paired t-test against the best baseline, {name}." for name in rivals[:1]]
    untuned = [name for name in runs if name in _REGULARISERS and not runs[name][0]["grid_point"]]
    if untuned and "mnist" not in stream.lower():
        notes.append(
            f"The default strength of {' and '.join(untuned)} was validated on MNIST; a grid tunes "
            "it for this stream."
        )
    header += ["Seeds", "Keeps or assumes"]
    if not any(row[2] for row in rows):  # there is no p-value with one seed or no baseline
        header, *rows = ([*cells[:2], *cells[3:]] for cells in (header, *rows))
    return Table(stream_title(stream, runs), header, rows, notes, (0, len(header) - 1))


def pad_tables(records: list[Record]) -> list[Table]:
    """TDR in the shape of the paper's Tables 2 and 4, then the other rates for each stream."""
    streams = by_stream(records)
    frame = pad_frame([run for runs in streams.values() for own in runs.values() for run in own])
    if frame.empty:
        return []
    rates = {"apcer": "APCER", "apcer_worst": "Worst APCER", "bpcer": "BPCER", "acer": "ACER"}
    rates |= {"eer": "EER", "auroc": "AUROC"}
    frame = frame.astype(dict.fromkeys([*rates, "tdr"], float))
    tables = []
    for fdr, part in frame.groupby("fdr"):
        columns = part.groupby(["stream", "test_set"], sort=False)["resolved"].all()
        tdr = part.groupby(["method", "stream", "test_set"])["tdr"].mean()
        names = list(part["stream"].unique())
        header = [
            f"{s}: " * (len(names) > 1) + t + " *" * (not ok) for (s, t), ok in columns.items()
        ]
        rows = [
            [method, *(_number(tdr.get((method, *column)), 100, 2) for column in columns.index)]
            for method in part["method"].unique()
        ]
        note = (
            f"* Fewer than {1 / fdr:.0f} bona fide samples cannot resolve this FDR: the figure is "
            "the TDR with no false detection."
        )
        title = f"True detection rate (%) at {100 * fdr:g}% false detection rate"
        title += _marks(run for name in names for runs in streams[name].values() for run in runs)
        tables.append(Table(title, ["Method", *header], rows, [] if columns.all() else [note]))
    for stream, part in frame.groupby("stream", sort=False):
        means = part.groupby(["method", "test_set"], sort=False)[list(rates)].mean()
        rows = [[*key, *(_number(v, 100, 2) for v in row)] for key, row in means.iterrows()]
        title = f"{stream_title(stream, streams[stream])}: rates (%), threshold 0.5"
        tables.append(Table(title, ["Method", "Test set", *rates.values()], rows, [], (0, 1)))
    return tables


def _number(value: float | None, scale: float, digits: int) -> str:
    return "" if value is None or np.isnan(value) else f"{value * scale:z.{digits}f}"
