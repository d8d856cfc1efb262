"""A stream's table of methods."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tceem_avalanche.errors import unknown_name
from tceem_avalanche.report.statistics import paired_p_value
from tceem_avalanche.report.tables import (
    Runs,
    Spread,
    Table,
    mean,
    number,
    stream_title,
    with_spread,
)
from tceem_avalanche.results.accuracies import Accuracies, headline
from tceem_avalanche.results.store import Record

_REGULARISERS = ("ewc", "online-ewc", "si", "mas", "lwf")


@dataclass(frozen=True)
class _Figure:
    title: str
    #: 1 if more is better, -1 if less is, and 0 if that is not known.
    better: int = 1
    scale: float = 100
    digits: int = 2
    has_spread: bool = False


_FIGURES = {
    "accuracy": _Figure("Accuracy %", has_spread=True),
    "average_accuracy": _Figure("Average %", has_spread=True),
    "unseen_accuracy": _Figure("Unseen %", has_spread=True),
    "weighted_accuracy": _Figure("Accuracy by sample %", has_spread=True),
    "weighted_average_accuracy": _Figure("Average by sample %", has_spread=True),
    "forgetting": _Figure("Forgetting", -1),
    "bwt": _Figure("BWT"),
    "forward_transfer": _Figure("FWT"),
    "routing_error": _Figure("Routing error %", -1),
    "true_task_accuracy": _Figure("Own expert %"),
    "ece": _Figure("ECE %", -1),
    "aurc": _Figure("AURC %", -1),
    "seconds": _Figure("Seconds", -1, 1, 1),
    "retained_bytes": _Figure("Retained MB", -1, 1e-6, 1),
}
_TEXTS: dict[str, tuple[str, Callable[[list[Record]], str]]] = {
    "seeds": ("Seeds", lambda runs: str(len(runs))),
    "needs": ("Keeps or assumes", lambda runs: ", ".join(runs[0]["needs"])),
    "expert": ("Expert", lambda runs: runs[0].get("expert", "")),
    "features": ("Features", lambda runs: runs[0].get("features", "")),
}
COLUMNS = (*_FIGURES, *_TEXTS, "p", "domains", "metrics")
DEFAULT_COLUMNS = (
    *("accuracy", "p", "average_accuracy", "unseen_accuracy", "forgetting", "bwt"),
    *(
        "forward_transfer",
        "routing_error",
        "metrics",
        "seconds",
        "retained_bytes",
        "seeds",
        "needs",
    ),
)


def leaderboard(
    stream: str,
    runs: Runs,
    columns: Sequence[str] = DEFAULT_COLUMNS,
    spread: Spread = "interval",
    against: str | None = None,
) -> Table:
    """The best method first. A column that would be empty is left out.

    The p-values compare with the method `against`, or else with the best baseline.
    """
    latest = _latest(runs)
    accuracy = headline(latest)
    runs = dict(sorted(runs.items(), key=lambda item: -(mean(item[1], accuracy) or 0)))
    table = Table(stream_title(stream, runs), ["Method"], [[name] for name in runs])
    firsts = [own[0] for own in runs.values()]
    for factor in dict.fromkeys(name for run in firsts for name in run.get("factors", ())):
        _add(table, factor, [str(run.get("factors", {}).get(factor, "")) for run in firsts], True)
    for column in dict.fromkeys(headline(latest, column) for column in columns):
        if column in _TEXTS:
            title, cell = _TEXTS[column]
            _add(table, title, list(map(cell, runs.values())), is_text=column != "seeds")
        elif column == "p":
            _add_p_values(table, runs, accuracy, against)
        else:
            for figure, values in _figures(column, runs):
                _add_figure(table, figure, values, spread)
    table.notes = [*_spread_note(list(runs.values()), spread), *table.notes, *_notes(stream, runs)]
    return table


def summary(
    streams: dict[str, Runs], spread: Spread = "interval", order: Sequence[str] = ()
) -> Table:
    """The last accuracy of each method on each stream. The methods in `order` come first."""
    methods = list(dict.fromkeys([*order, *(name for runs in streams.values() for name in runs)]))
    table = Table("Accuracy % after the last experience", ["Method"], [[name] for name in methods])
    for stream, runs in streams.items():
        accuracy = headline(_latest(runs))
        title = stream_title(stream, runs) + ", by sample" * (accuracy != "accuracy")
        values = [[run.get(accuracy) for run in runs.get(name, [{}])] for name in methods]
        _add_figure(table, replace(_FIGURES[accuracy], title=title), values, spread)
    table.notes += _spread_note([own for runs in streams.values() for own in runs.values()], spread)
    return table


def _latest(runs: Runs) -> Record:
    """Its experiment says how a stream's accuracy is weighed, for all methods alike."""
    return max((run for own in runs.values() for run in own), key=lambda run: run["requested"])


def _spread_note(rows: list[list[Record]], spread: Spread) -> list[str]:
    if not (counts := sorted({len(own) for own in rows if len(own) > 1})):
        return []
    kind = "95% interval" if spread == "interval" else "standard deviation"
    varied = " and the ".join(rows[0][0]["config"].get("vary", ()))
    detail = f", which vary the {varied}" if varied else ""
    return [f"± is the {kind} over {' or '.join(map(str, counts))} seeds{detail}."]


def _figures(column: str, runs: Runs) -> list[tuple[_Figure, list[list[Any]]]]:
    """The figures that `column` stands for, each with every method's value for every seed."""
    if column not in COLUMNS:
        raise unknown_name("column", column, COLUMNS)

    def read(run: Record) -> dict[_Figure, Any]:
        if column == "metrics":
            own = run.get("metrics", {}).items()
            return {_Figure(name, 0, 1, 4): value for name, value in own if "/Exp" not in name}
        if column == "domains":
            by_domain = Accuracies.of(run).by_domain().items()
            return {_Figure(name or "Test"): steps[-1] for name, steps in by_domain}
        return {_FIGURES[column]: run.get(column)}

    found = [list(map(read, own)) for own in runs.values()]
    figures = dict.fromkeys(figure for own in found for run in own for figure in run)
    return [(f, [[run.get(f) for run in own] for own in found]) for f in figures]


def _add_figure(table: Table, figure: _Figure, values: list[list[Any]], spread: Spread) -> None:
    scaled = [figure.scale * np.array(own, dtype=float) for own in values]
    means, cells = [], []
    for own in scaled:
        is_small = figure == _FIGURES["retained_bytes"] and own.mean() < 1
        cell = number(own.mean(), 1, 3 if is_small else figure.digits)
        means.append(figure.better * float(cell or "nan"))
        cells.append(with_spread(list(own), spread) if cell and figure.has_spread else cell)
    if figure.better and np.isfinite(means).sum() > 1:
        top = np.nanmax(means)
        table.best |= {(row, len(table.header)) for row, one in enumerate(means) if one == top}
    _add(table, figure.title, cells)


def _add_p_values(table: Table, runs: Runs, accuracy: str, against: str | None) -> None:
    by_seed = {name: {r["seed"]: r[accuracy] for r in own} for name, own in runs.items()}
    # Joint training sees the whole stream at once: it is a ceiling, not a rival.
    rivals = [n for n, own in runs.items() if own[0]["is_baseline"]]
    rival = against or next((n for n in rivals if "look-ahead" not in runs[n][0]["needs"]), "")
    values = [paired_p_value(own, by_seed.get(rival, {})) for own in by_seed.values()]
    if _add(table, "p", ["" if p is None else f"{p:.2g}" for p in values]):
        which = "" if against else "the best baseline, "
        table.notes.append(f"p is a paired t-test against {which}{rival}.")


def _add(table: Table, title: str, cells: list[str], is_text: bool = False) -> bool:
    if any(cells):
        table.text_columns += (len(table.header),) * is_text
        table.header.append(title)
        for row, cell in zip(table.rows, cells, strict=True):
            row.append(cell)
    return any(cells)


def _notes(stream: str, runs: Runs) -> list[str]:
    firsts = {name: own[0] for name, own in runs.items()}
    notes = []
    models: dict[str, list[str]] = {}
    for name, run in firsts.items():
        used = [
            f"{k} {run[k]}" for k in ("expert", "features") if run.get(k, "") not in ("", "none")
        ]
        if used:
            models.setdefault(", ".join(used), []).append(name)
        if point := run["grid_point"]:
            winner = ", ".join(f"{key}={value}" for key, value in point.items())
            notes.append(f"Validation data chose {winner} for {name}.")
        if "expert" not in run and {*run["test_tasks"]} > {None}:
            notes.append(f"{name} was stored by version 0.2, whose accuracy counts unseen domains.")
    for model, names in models.items():
        notes.append(f"{'All' if len(names) == len(runs) else ', '.join(names)} used: {model}.")
    notes += _unequal_budgets(firsts)
    untuned = [n for n, run in firsts.items() if n in _REGULARISERS and not run["grid_point"]]
    if untuned and "mnist" not in stream.lower():
        notes.append(
            f"The default strength of {' and '.join(untuned)} was validated on MNIST; a grid tunes "
            "it for this stream."
        )
    left_out: dict[str, int]
    left_out = next((run["left_out"] for run in firsts.values() if run.get("left_out")), {})
    return notes + [f"Left out of testing: {count} ({why})." for why, count in left_out.items()]


def _unequal_budgets(firsts: dict[str, Record]) -> list[str]:
    """The training settings in which methods differ, as when two commands fill one folder."""
    given = {
        n: r["config"]["method"].get("training", {}) for n, r in firsts.items() if r["training"]
    }
    groups: dict[str, list[str]] = {}
    for name, own in given.items():
        differing = [
            text
            for key, value in own.items()
            if any(other.get(key) != value for other in given.values())
            and (text := f"{key}={value}") not in name
        ]
        if differing:
            groups.setdefault(", ".join(differing), []).append(name)
    return [
        f"Unlike other rows, {', '.join(names)} trained with {text}."
        for text, names in groups.items()
    ]
