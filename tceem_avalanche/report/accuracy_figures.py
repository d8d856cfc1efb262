"""Figures of how accurate each method is, and at what cost."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from scipy.special import ndtr, ndtri

from tceem_avalanche.report.canvas import legend, look, one_panel, panels, shortened
from tceem_avalanche.report.tables import Runs, mean
from tceem_avalanche.results.accuracies import Accuracies
from tceem_avalanche.results.store import Record

_NAMED_CELLS = 8


def in_first_order(runs: list[Record]) -> list[Record]:
    """Those whose rows and columns mean the same as the first one's."""
    return [r for r in runs if all(r[key] == runs[0][key] for key in ("tasks", "test_sets"))]


def along_stream(runs: Runs) -> Figure:
    """Accuracy along the stream; a band is one standard deviation over seeds"""
    figure, axes = one_panel("Experiences learned", "Accuracy on the domains so far (%)")
    for position, own in enumerate(runs.values()):
        curves = 100 * np.array([Accuracies.of(run).curve() for run in own])
        learned = np.arange(-curves.shape[1], 0) + len(own[0]["tasks"]) + 1
        axes.plot(learned, middle := curves.mean(0), **look(position))
        if len(own) > 1:
            half, colour = curves.std(0, ddof=1), look(position)["color"]
            low, high = np.clip([middle - half, middle + half], 0, 100)
            axes.fill_between(learned, low, high, color=colour, alpha=0.15, lw=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend(figure, axes.lines, list(runs))
    return figure


def heat_map(axes: Axes, values: Any, rows: list[str], columns: list[str]) -> None:
    """Percentages as colours, and as numbers if they are few."""
    axes.imshow(values, vmin=0, vmax=100, cmap="Blues", aspect="auto")
    if max(values.shape) <= _NAMED_CELLS:
        axes.set_xticks(
            range(len(columns)), list(map(shortened, columns)), rotation=40, ha="right", fontsize=7
        )
        axes.set_yticks(range(len(rows)), list(map(shortened, rows)), fontsize=7)
        for (row, column), value in np.ndenumerate(values):
            text, colour = f"{value:.0f}" * bool(np.isfinite(value)), "w" if value > 60 else "k"
            label = axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=7)
            label.set_in_layout(False)  # measuring each number is slow, and it lies inside anyway


def matrices(runs: Runs) -> Figure:
    """Accuracy (%) on each test set (columns) after each experience (rows), in the first order"""
    figure, all_axes = panels(list(runs))
    for axes, own in zip(all_axes, runs.values(), strict=True):
        matrix = 100 * np.mean([run["matrix"] for run in in_first_order(own)], 0)
        heat_map(axes, matrix, own[0]["tasks"][-len(matrix) :], own[0]["test_sets"])
    return figure


def _against(runs: Runs, name: str, scale: float, label: str) -> Figure:
    figure, axes = one_panel(label, "Accuracy (%)")
    points = []
    for position, own in enumerate(runs.values()):
        cost, accuracy = (mean(own, key) or 0 for key in (name, "accuracy"))
        points += axes.plot(scale * cost, 100 * accuracy, ls="", ms=8, **look(position))
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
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
