"""Figures of where the errors come from. Each docstring is its figure's caption."""

import numpy as np
from matplotlib.figure import Figure

from tceem_avalanche.report.accuracy_figures import heat_map, in_first_order
from tceem_avalanche.report.canvas import legend, line_count, look, one_panel, panels, wrapped
from tceem_avalanche.report.tables import Runs


def _with_routing(runs: Runs) -> Runs:
    return {name: own for name, own in runs.items() if "confusion" in own[0]}


def error_sources(runs: Runs) -> Figure | None:
    """Wrong answers, by whether the input went to its own task"""
    if not (routed := _with_routing(runs)):
        return None
    figure, axes = one_panel("Wrong answers (% of inputs)", "")
    names = [wrapped(name, 30) for name in routed]
    figure.set_figheight(1.2 + len(names) * (0.15 + 0.15 * max(map(line_count, names))))
    errors = [np.mean([run["errors"] for run in own], 0) for own in routed.values()]
    routing, expert = 100 * np.transpose(errors)
    rows = range(len(routed))
    bars = [axes.barh(rows, routing, 0.6), axes.barh(rows, expert, 0.6, left=routing)]
    axes.set_yticks(rows, names)
    axes.invert_yaxis()
    if not np.any(errors):
        axes.set(xlim=(0, 1), title="No wrong answers")
    legend(figure, bars, ["Routing: another task", "Expert: its own task"])
    return figure


def routing_confusion(runs: Runs) -> Figure | None:
    """Routing (%) of each task's inputs (rows) to the experts (columns)"""
    if not (routed := _with_routing(runs)):
        return None
    figure, all_axes = panels(list(routed))
    for axes, own in zip(all_axes, routed.values(), strict=True):
        counts = np.sum([run["confusion"] for run in in_first_order(own)], 0)
        totals = counts.sum(1, keepdims=True)
        heat_map(axes, 100 * counts / np.where(totals, totals, np.nan), *[own[0]["tasks"]] * 2)
    return figure


def membership(runs: Runs) -> Figure | None:
    """The membership that experts get, for their own inputs and for other tasks'"""
    if not (routed := _with_routing(runs)):
        return None
    figure, all_axes = panels(list(routed))
    for axes, own in zip(all_axes, routed.values(), strict=True):
        counts = np.sum([run["membership"] for run in own], (0, 1))
        edges = np.linspace(0, 1, counts.shape[1] + 1)
        shares = 100 * counts / counts.sum(1, keepdims=True).clip(1)
        steps = [axes.stairs(share, edges, fill=True, alpha=0.6) for share in shares]
        axes.set(xlabel="Membership", ylabel="Inputs (%)")
    legend(figure, steps, ["Own inputs", "Other tasks' inputs"])
    return figure


def risk_coverage(runs: Runs) -> Figure:
    """Risk against coverage, abstaining on the least confident inputs"""
    figure, axes = one_panel("Inputs answered (%)", "Errors among the answers (%)")
    for position, own in enumerate(runs.values()):
        shares = np.array(own[0]["risk_coverage"][0])  # another split may have other points
        risks = np.mean([np.interp(shares, *run["risk_coverage"]) for run in own], 0)
        axes.plot(100 * shares, 100 * risks, **look(position), markevery=[-1])
    axes.set_yscale("symlog", linthresh=1)
    axes.set_yticks([0, 0.5, 1, 3, 10, 30, 100], ["0", "0.5", "1", "3", "10", "30", "100"])
    axes.set_ylim(0, 100)
    legend(figure, axes.lines, list(runs))
    return figure


def reliability(runs: Runs) -> Figure:
    """Reliability: accuracy against stated confidence, for the first seed"""
    figure, axes = one_panel("Confidence (%)", "Accuracy (%)")
    for position, own in enumerate(runs.values()):
        axes.plot(*100 * np.array(own[0]["reliability"][:2]), **look(position))
    legend(figure, list(axes.lines), list(runs))
    axes.axline((100, 100), slope=1, color="grey", ls=":")
    return figure
