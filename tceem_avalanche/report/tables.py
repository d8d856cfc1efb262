"""Tables as text cells, and those of attack detection."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from tceem_avalanche.report.formats import Table
from tceem_avalanche.report.statistics import half_interval
from tceem_avalanche.results.store import Record
from tceem_avalanche.results.table import pad_frame

#: Each method's finished runs on one stream.
type Runs = dict[str, list[Record]]
#: What ± stands for.
type Spread = Literal["interval", "sd"]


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


def with_spread(values: Sequence[float], spread: Spread = "interval") -> str:
    if len(values) < 2:
        return number(values[0], 1, 2)
    half = half_interval(values) if spread == "interval" else np.std(values, ddof=1)
    return f"{np.mean(values):.2f} ± {half:.2f}"


def accuracy_cell(runs: list[Record]) -> str:
    return with_spread([100 * run["accuracy"] for run in runs])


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
            [method, *(number(tdr.get((method, *column)), 100, 2) for column in columns.index)]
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
        rows = [[*key, *(number(v, 100, 2) for v in row)] for key, row in means.iterrows()]
        title = f"{stream_title(stream, streams[stream])}: rates (%), threshold 0.5"
        tables.append(Table(title, ["Method", "Test set", *rates.values()], rows, [], (0, 1)))
    return tables


def number(value: float | None, scale: float, digits: int) -> str:
    return "" if value is None or np.isnan(value) else f"{value * scale:z.{digits}f}"
