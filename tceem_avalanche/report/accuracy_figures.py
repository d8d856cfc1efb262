"""Figures of how accurate each method is, and at what cost."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from scipy.special import ndtr, ndtri

from tceem_avalanche.report.canvas import legend, look, one_panel, panels
from tceem_avalanche.report.tables import Runs, mean
from tceem_avalanche.results.store import Record

_NAMED_CELLS = 8


def _matrix(runs: list[Record]) -> Any:
    return 100 * np.mean([run["matrix"] for run in runs], 0)


def along_stream(runs: Runs) -> Figure:
    """Accuracy along the stream"""
    figure, axes = one_panel("Experiences learned", "Accuracy on the experiences so far (%)")
    lines = []
    for position, own in enumerate(runs.values()):
        tasks, owners, matrix = own[0]["tasks"], np.array(own[0]["test_tasks"]), _matrix(own)
        learned = range(len(tasks) - len(matrix) + 1, len(tasks) + 1)
        seen = [
            np.mean(
                [row[owners == t].mean() for t in [*tasks[:count], None] if t in owners] or np.nan
            )
            for count, row in zip(learned, matrix, strict=True)
        ]
        lines += axes.plot(learned, seen, **look(position))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend(figure, lines, list(runs))
    return figure


def heat_map(axes: Axes, values: Any, rows: list[str], columns: list[str]) -> None:
    """Percentages as colours, and as numbers if they are few."""
    axes.imshow(values, vmin=0, vmax=100, cmap="Blues", aspect="auto")
    if max(values.shape) <= _NAMED_CELLS:
        axes.set_xticks(range(len(columns)), columns, rotation=40, ha="right", fontsize=7)
        axes.set_yticks(range(len(rows)), rows, fontsize=7)
        for (row, column), value in np.ndenumerate(values):
            text, colour = f"{value:.0f}" * bool(np.isfinite(value)), "w" if value > 60 else "k"
            label = axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=7)
            label.set_in_layout(False)  # measuring each number is slow, and it lies inside anyway


def matrices(runs: Runs) -> Figure:
    """Accuracy (%) on each test set (columns) after each experience (rows)"""
    figure, all_axes = panels(list(runs))
    for axes, own in zip(all_axes, runs.values(), strict=True):
        matrix = _matrix(own)
        heat_map(axes, matrix, own[0]["tasks"][-len(matrix) :], own[0]["test_sets"])
    return figure


def _against(runs: Runs, name: str, scale: float, label: str) -> Figure:
    figure, axes = one_panel(label, "Accuracy (%)")
    points = []
    for position, own in enumerate(runs.values()):
        cost, accuracy = (mean(own, key) or 0 for key in (name, "accuracy"))
        points += axes.plot(scale * cost, 100 * accuracy, ls="", ms=8, **look(position))
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    legend(figure, points, list(runs))
    return figure


def against_time(runs: Runs) -> Figure:
    """Accuracy against time"""
    return _against(runs, "seconds", 1, "Seconds")


def against_memory(runs: Runs) -> Figure:
    """Accuracy against memory"""
    return _against(runs, "retained_bytes", 1e-6, "Retained MB")


def _detection_curves(runs: Runs, as_det: bool) -> Figure | None:
    first = next(iter(runs.values()))[0]
    if "pad" not in first:
        return None
    figure, all_axes = panels(first["test_sets"], height=2.4)
    for number, axes in enumerate(all_axes):
        for position, own in enumerate(runs.values()):
            false, true = np.mean([run["pad"][number]["roc"] for run in own], 0)
            curve = np.clip([false, 1 - true], 2e-4, 0.999) if as_det else np.array([false, true])
            axes.plot(*100 * curve, color=look(position)["color"])
        if as_det:
            scale = (lambda p: ndtri(np.clip(p / 100, 1e-6, 1 - 1e-6)), lambda z: 100 * ndtr(z))
            axes.set_xscale("function", functions=scale)
            axes.set_yscale("function", functions=scale)
            ticks, names = [0.1, 1, 10, 50, 90], ["0.1", "1", "10", "50", "90"]
            axes.set(xticks=ticks, yticks=ticks, xticklabels=names, yticklabels=names)
        axes.set(xlabel="BPCER (%)", ylabel="APCER (%)" if as_det else "TDR (%)")
    legend(figure, all_axes[0].lines, list(runs))
    return figure


def det(runs: Runs) -> Figure | None:
    """DET curves"""
    return _detection_curves(runs, as_det=True)


def roc(runs: Runs) -> Figure | None:
    """ROC curves"""
    return _detection_curves(runs, as_det=False)
